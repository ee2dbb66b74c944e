"""From kernels to object code. It runs in a process of its own, and holds all use of Numba's
private API."""

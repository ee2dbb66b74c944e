"""The compiled loops: arrays in, arrays out. No other layer uses Numba."""

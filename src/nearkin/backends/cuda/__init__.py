"""Exact search on an NVIDIA GPU. PyTorch and Triton are imported only when it is requested."""

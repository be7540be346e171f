"""Vector types for Numba, and how kernels are compiled and cached."""

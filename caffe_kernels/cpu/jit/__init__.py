"""The vector language that kernels are written in, and its compilation with Numba."""

"""The vector language of the kernels, and compiling it with Numba."""

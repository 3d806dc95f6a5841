"""Compiling, launching and autotuning kernels, and capturing them in CUDA graphs."""

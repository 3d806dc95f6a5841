"""Launching kernels on a team of threads, and timing them."""

"""Convolution and matrix multiplication."""

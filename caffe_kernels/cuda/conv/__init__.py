"""Convolution: our implicit GEMM and depthwise kernels, and the choice between them and cuDNN."""

"""The kernels of all ops but convolution."""

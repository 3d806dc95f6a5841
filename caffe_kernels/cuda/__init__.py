"""The CUDA back end: cuDNN, cuBLAS and our own kernels, replayed as CUDA graphs."""

from caffe_kernels.cuda.conv.convolution import convolver, fuses
from caffe_kernels.cuda.conv.gemm import gemm
from caffe_kernels.cuda.runtime.graphs import program
from caffe_kernels.cuda.runtime.grids import parts
from caffe_kernels.cuda.runtime.kernel import evaluate, has_kernel, launch

__all__ = ["convolver", "evaluate", "fuses", "gemm", "has_kernel", "launch", "parts", "program"]

"""The CUDA back end: cuDNN, cuBLAS and our own kernels, replayed as CUDA graphs."""

import caffe_kernels.cuda.ops.kernels  # noqa: F401  (Importing it registers the kernels.)
from caffe_kernels.cuda.conv.convolution import convolver, fuses
from caffe_kernels.cuda.ops.gemm import gemm
from caffe_kernels.cuda.runtime.graphs import GraphProgram as program
from caffe_kernels.cuda.runtime.grids import parts
from caffe_kernels.cuda.runtime.kernel import evaluate, has_kernel, launch

__all__ = ["convolver", "evaluate", "fuses", "gemm", "has_kernel", "launch", "parts", "program"]

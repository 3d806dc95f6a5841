"""The CUDA back end: cuDNN, cuBLAS and our own kernels, replayed as CUDA graphs."""

from caffe_kernels.cuda.convolution import convolver, takes_pooling, takes_prologue
from caffe_kernels.cuda.gemm import gemm
from caffe_kernels.cuda.graphs import program
from caffe_kernels.cuda.grids import parts
from caffe_kernels.cuda.kernel import evaluate, launch

__all__ = ["convolver", "evaluate", "gemm", "launch", "parts", "program", "takes_pooling", "takes_prologue"]

"""The CPU back end: vector kernels written in Python, compiled by Numba, and run by one team of threads."""

from caffe_core import Shape
from caffe_core.ops import Conv
from caffe_kernels.cpu.conv.convolution import convolver
from caffe_kernels.cpu.conv.gemm import gemm

# Importing these registers their kernels.
from caffe_kernels.cpu.ops import (
    channels,
    cross_entropy,
    dropout,
    excite,
    exponential,
    indexing,
    lrn,
    lstm,
    movement,
    pooling,
    resample,
    roi_pooling,
)
from caffe_kernels.cpu.ops.formula import evaluate
from caffe_kernels.cpu.runtime.kernel import launch, parts
from caffe_kernels.cpu.runtime.team import program

__all__ = ["convolver", "evaluate", "gemm", "launch", "parts", "program", "takes_pooling", "takes_prologue"]


def takes_prologue(op: Conv) -> bool:
    return False


def takes_pooling(op: Conv, x: Shape, y: Shape) -> bool:
    return False

"""The CPU back end: vector kernels written in Python, compiled by Numba, and run by one team of threads."""

from caffe_core import Shape
from caffe_core.ops import Conv

# Importing these registers their kernels.
from caffe_kernels.cpu import (  # noqa: F401
    blend,
    channels,
    choosing,
    cross_entropy,
    dropout,
    excite,
    exponential,
    lstm,
    movement,
    pooling,
    regions,
    response,
)
from caffe_kernels.cpu.convolution import convolver
from caffe_kernels.cpu.formula import evaluate
from caffe_kernels.cpu.gemm import gemm
from caffe_kernels.cpu.kernel import launch, parts
from caffe_kernels.cpu.team import program

__all__ = ["convolver", "evaluate", "gemm", "launch", "parts", "program", "takes_pooling", "takes_prologue"]


def takes_prologue(op: Conv) -> bool:
    return False


def takes_pooling(op: Conv, x: Shape, y: Shape) -> bool:
    return False

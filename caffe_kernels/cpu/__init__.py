"""The CPU back end: vector kernels written in Python, compiled by Numba, and run by one team of threads."""

import importlib
import pkgutil

from caffe_core import Shape
from caffe_core.ops import Conv
from caffe_kernels.cpu import ops
from caffe_kernels.cpu.conv.convolution import convolver
from caffe_kernels.cpu.conv.gemm import gemm
from caffe_kernels.cpu.ops.formula import evaluate
from caffe_kernels.cpu.runtime.kernel import has_kernel, launch, parts
from caffe_kernels.cpu.runtime.program import program
from caffe_kernels.cpu.runtime.team import can_compile

__all__ = ["can_compile", "convolver", "evaluate", "fuses", "gemm", "has_kernel", "launch", "parts", "program"]

# Each kernel registers itself, so a new file in `ops` needs no entry anywhere.
for _module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(_module.name)


def fuses(op: Conv, x: Shape, y: Shape) -> bool:
    """The CPU's convolutions do no prologue or pooling of their own."""
    return False

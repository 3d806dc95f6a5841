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
from caffe_kernels.cpu.runtime.team import program

__all__ = ["convolver", "evaluate", "fuses", "gemm", "has_kernel", "launch", "parts", "program"]

# Each kernel registers itself, so adding its file is all that it takes.
for _module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}."):
    importlib.import_module(_module.name)


def fuses(op: Conv, x: Shape, y: Shape) -> bool:
    return False

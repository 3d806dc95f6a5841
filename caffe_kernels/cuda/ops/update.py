"""The kernels of a solver's update: its rule, traced from Python to CUDA, inside the loops of update.cuh."""

import functools

import numpy as np

from caffe_core import Array, cuda
from caffe_kernels.backend import Launch
from caffe_kernels.cuda.runtime.codegen import constexprs, device_function
from caffe_kernels.cuda.runtime.grids import THREADS
from caffe_kernels.cuda.runtime.sources import text_of
from caffe_kernels.rules import Hyperparameters, Rule, gradient_scale
from caffe_kernels.symbols import Leaf, Symbol, Trace
from caffe_kernels.update import Pieces

_MAX_BLOCKS = 4096
_PER_WEIGHT = 7  # the arguments of a fused rule that come before its Hyperparameters


def source(rule: Rule) -> str:
    inputs = [Symbol(Leaf.ELEMENT) for _ in range(_PER_WEIGHT + len(Hyperparameters._fields))]
    numbers = Hyperparameters(*inputs[_PER_WEIGHT:])
    trace = Trace(*rule.fused()(*inputs[:_PER_WEIGHT], numbers), gradient_scale(inputs[0], numbers), first=inputs)
    sizes = constexprs(THREADS=THREADS, PER_WEIGHT=_PER_WEIGHT, NUMBERS=len(numbers), ACCUMULATORS=rule.accumulators)
    literals = ", ".join(f"{float(each)!r}f" for each in trace.numbers)
    struct = f"struct Literals {{ float numbers[{len(trace.numbers)}] = {{{literals}}}; }};"
    return "\n".join([sizes, struct, device_function(trace.code()), text_of("update.cuh")])


def launches(rule: Rule, pieces: Pieces, numbers: Array, clips: bool) -> list[Launch]:
    cupy, count = cuda.cupy(), len(pieces.places)
    module = cupy.RawModule(code=source(rule), options=("--std=c++17",))
    blocks = min(count, _MAX_BLOCKS)
    arguments = (np.int32(count), *map(cupy.asarray, pieces), numbers, cupy.zeros(blocks, np.float32))
    names = ["sum_squares", "update"] if clips else ["update"]
    return [functools.partial(module.get_function(name), (blocks,), (THREADS,), arguments) for name in names]

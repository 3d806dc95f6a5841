"""The kernels of a solver's update: its rule traced to CUDA, inside the loops of update.cuh."""

import functools
from pathlib import Path

import numpy as np

from caffe_core import Array, cuda
from caffe_kernels.backend import Launch
from caffe_kernels.cuda.runtime.spelling import device_function
from caffe_kernels.rules import Numbers, Rule, gradient_scale
from caffe_kernels.symbols import Leaf, Symbol, Trace
from caffe_kernels.update import Pieces

_THREADS = 256
_MOST_BLOCKS = 4096
_OF_A_WEIGHT = 7  # the arguments of a fused rule before its Numbers


def source(rule: Rule) -> str:
    inputs = [Symbol(Leaf.ELEMENT) for _ in range(_OF_A_WEIGHT + len(Numbers._fields))]
    numbers = Numbers(*inputs[_OF_A_WEIGHT:])
    trace = Trace(*rule.fused()(*inputs[:_OF_A_WEIGHT], numbers), gradient_scale(inputs[0], numbers), first=inputs)
    constants = {"THREADS": _THREADS, "NUMBERS": len(numbers), "ACCUMULATORS": rule.accumulators}
    literals = ", ".join(f"{float(each)!r}f" for each in trace.numbers)
    return "\n".join(
        [
            *(f"constexpr int {name} = {value};" for name, value in constants.items()),
            f"struct Literals {{ float numbers[{len(trace.numbers)}] = {{{literals}}}; }};",
            device_function(trace.code()),
            Path(__file__).with_suffix(".cuh").read_text("utf-8"),
        ]
    )


def launches(rule: Rule, pieces: Pieces, numbers: Array, clips: bool) -> list[Launch]:
    cupy, count = cuda.cupy(), len(pieces.places)
    module, blocks = cupy.RawModule(code=source(rule), options=("--std=c++17",)), min(count, _MOST_BLOCKS)
    arguments = (np.int32(count), *map(cupy.asarray, pieces), numbers, cupy.zeros(blocks, np.float32))
    return [
        functools.partial(module.get_function(name), (blocks,), (_THREADS,), arguments)
        for name in ["sum_squares"] * clips + ["update"]
    ]

"""The kernels of a solver's update: its rule traced to CUDA, inside the loops of update.cuh."""

import functools
from pathlib import Path

import numpy as np

from caffe_core import Array, cuda
from caffe_kernels.backend import Launch
from caffe_kernels.cuda.tracing import device_function
from caffe_kernels.rules import Numbers, Rule, gradient_scale, read_numbers
from caffe_kernels.update import Pieces

_THREADS = 256
_MOST_BLOCKS = 4096


def source(rule: Rule) -> str:
    constants = {"THREADS": _THREADS, "NUMBERS": len(Numbers._fields), "ACCUMULATORS": rule.accumulators}
    return "\n".join(
        [
            *(f"constexpr int {name} = {value};" for name, value in constants.items()),
            device_function("gradient_scale", 1, lambda squares, at: [gradient_scale(squares, read_numbers(at))]),
            device_function("fused", 7, lambda *given: rule.fused()(*given[:-1], read_numbers(given[-1]))),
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

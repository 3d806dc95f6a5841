"""The precisions that a net can run in, and the number types that each one stores."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from caffe_core.device import Array

NumberType: TypeAlias = np.dtype[Any]

FLOAT32: NumberType = np.dtype(np.float32)
FLOAT64: NumberType = np.dtype(np.float64)
BFLOAT16: NumberType = np.dtype(np.uint16)  # NumPy has no bfloat16, so its arrays hold the upper half of a float32.


class Precision(NamedTuple):
    blobs: NumberType  # the net's own blobs and its weights
    activations: NumberType  # what a plan holds from a convolution on


# Those below fp32 also round the operands of convolutions and matrix products, on tensor cores.
PRECISIONS = {
    "fp32": Precision(FLOAT32, FLOAT32),
    "tf32": Precision(FLOAT32, FLOAT32),
    "bf16": Precision(FLOAT32, BFLOAT16),
    "fp16": Precision(FLOAT32, FLOAT32),
    "fp64": Precision(FLOAT64, FLOAT64),
}


def as_floats(array: Array) -> Array:
    """The values in a type that NumPy and CuPy can compute with."""
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == BFLOAT16 else array


def epsilon(dtype: NumberType) -> float:
    """The distance from 1 to the next number of this type."""
    return 2**-7 if dtype == BFLOAT16 else float(np.finfo(dtype).eps)

"""Caffe's fillers: the first values of a blob, as a FillerParameter describes them."""

import math
from collections.abc import Callable

import numpy as np

from caffe_core.blob import Blob
from caffe_core.device import Array, Shape
from caffe_core.math import caffe_set
from caffe_core.random import caffe_rng_bernoulli, caffe_rng_gaussian, caffe_rng_uniform
from caffe_prototxt.errors import require, shape_text, suggestion
from caffe_prototxt.schema import FillerParameter


def fill(blob: Blob, filler: FillerParameter) -> None:
    check_filler(filler)
    if blob.count:
        _FILLERS[filler.type](filler, np.atleast_1d(blob.mutable_cpu_data()))


def check_filler(filler: FillerParameter) -> None:
    require(filler.type in _FILLERS, f"unknown filler '{filler.type}'{suggestion(filler.type, _FILLERS)}")
    require(filler.sparse == -1 or filler.type == "gaussian", "only the gaussian filler can be sparse")


def _constant(filler: FillerParameter, data: Array) -> None:
    caffe_set(filler.value, data)


def _uniform(filler: FillerParameter, data: Array) -> None:
    caffe_rng_uniform(filler.min, filler.max, data)


def _gaussian(filler: FillerParameter, data: Array) -> None:
    caffe_rng_gaussian(filler.mean, filler.std, data)
    if filler.sparse != -1:
        require(0 <= filler.sparse <= len(data), f"sparse must be from 0 to {len(data)}, not {filler.sparse}")
        kept = np.empty_like(data)
        caffe_rng_bernoulli(filler.sparse / len(data), kept)
        data *= kept


def _positive_unitball(filler: FillerParameter, data: Array) -> None:
    rows = data.reshape(len(data), -1)
    caffe_rng_uniform(0, 1, rows)
    rows /= rows.sum(axis=1, keepdims=True)


def _xavier(filler: FillerParameter, data: Array) -> None:
    bound = math.sqrt(3 / _fan(filler, data.shape))
    caffe_rng_uniform(-bound, bound, data)


def _msra(filler: FillerParameter, data: Array) -> None:
    caffe_rng_gaussian(0, math.sqrt(2 / _fan(filler, data.shape)), data)


def _bilinear(filler: FillerParameter, data: Array) -> None:
    square = data.ndim == 4 and data.shape[2] == data.shape[3]
    require(square, f"the bilinear filler needs four axes and square planes, not {shape_text(data.shape)}")
    size = data.shape[3]
    ramp = 1 - abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
    data[...] = np.outer(ramp, ramp)


def _fan(filler: FillerParameter, shape: Shape) -> float:
    count = math.prod(shape)
    fan_in, fan_out = count / shape[0], count / (*shape, 1)[1]
    fans = {filler.FAN_IN: fan_in, filler.FAN_OUT: fan_out, filler.AVERAGE: (fan_in + fan_out) / 2}
    return fans[filler.variance_norm]


_FILLERS: dict[str, Callable[[FillerParameter, Array], None]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
}

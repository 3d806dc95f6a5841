"""Saves and restores the data layers' positions and the random state, so that a resumed run continues exactly."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from caffe.net import Net
from caffe_core import CPU, Array, Blob
from caffe_core.random import random_state, set_random_state
from caffe_layers import Layer
from caffe_layers.data.memory_data import MemoryData
from caffe_layers.data.source import Source
from caffe_layers.random_layer import RandomLayer
from caffe_prototxt.errors import CaffeError

Progress = dict[str, Any]  # plain data, fit for JSON


def shard(net: Net, rank: int, ranks: int) -> None:
    """Make one of several copies of a net read its own records, and draw its own random numbers."""
    for layer in net.graph.layers:
        if isinstance(layer, Source):
            layer.rank, layer.ranks = rank, ranks
        elif isinstance(layer, RandomLayer) and layer.state:
            layer.state[0].mutable_view("data", CPU)[0] ^= rank * 0x9E3779B9 % 2**32


def skip_batches(net: Net, count: int, from_start: bool = False) -> None:
    for layer in net.graph.layers:
        if isinstance(layer, Source):
            layer.seek(layer.seed, (0 if from_start else layer.position) + count * layer.stride)


def record(nets: Sequence[Net]) -> Progress:
    layers = {key: state for key, layer in _by_key(nets).items() if (state := _state(layer))}
    return {"random": random_state(), "layers": layers}


def restoring_steps(nets: Sequence[Net], recorded: Sequence[Progress], rank: int) -> list[Callable[[], None]]:
    """Check the progress `recorded` for each rank, and return the calls that restore it. Nothing changes yet.

    A layer or a rank that is new since then keeps the random state that it has.
    """
    try:
        is_own = rank < len(recorded)
        own = recorded[rank if is_own else 0]
        np.random.default_rng().bit_generator.state = own["random"]  # NumPy checks it.
        steps: list[Callable[[], None]] = [functools.partial(set_random_state, own["random"])] if is_own else []
        for key, layer in _by_key(nets).items():
            if state := own["layers"].get(key):
                steps += _steps(layer, state, is_own)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise CaffeError("its record of the data layers and the random state is damaged") from None
    return steps


def _steps(layer: Layer, state: Progress, is_own: bool) -> Iterator[functools.partial[None]]:
    if isinstance(layer, Source):
        yield functools.partial(layer.seek, _non_negative(state["seed"]), _non_negative(state["position"]))
    elif isinstance(layer, MemoryData) and layer.arrays:
        position = _non_negative(state["position"]) // layer.batch_size * layer.batch_size % len(layer.arrays[0])
        yield functools.partial(setattr, layer, "position", position)
    for blob, values in zip(layer.state, state.get("state", ()), strict=False):
        if is_own and blob.count == len(values):
            yield functools.partial(_fill, blob, np.array(values, blob.dtype).reshape(blob.shape))


def _fill(blob: Blob, values: Array) -> None:
    blob.mutable_view("data", CPU)[...] = values


def _non_negative(value: Any) -> int:
    if operator.index(value) < 0:
        raise ValueError(value)
    return value


def _state(layer: Layer) -> Progress:
    if isinstance(layer, Source):
        return {"seed": layer.seed, "position": layer.position}
    if isinstance(layer, MemoryData):
        return {"position": layer.position}
    return {"state": [blob.view("data", CPU).ravel().tolist() for blob in layer.state]} if layer.state else {}


def _by_key(nets: Sequence[Net]) -> dict[str, Layer]:
    """Each layer under a unique key. Its name is not enough, since layers without parameters may share one."""
    named: dict[str, Layer] = {}
    for number, net in enumerate(nets):
        for layer in net.graph.layers:
            key = f"{number}/{layer.type}/{layer.name}"
            named[key if key not in named else f"{key}/{len(named)}"] = layer
    return named

"""What a run has used up besides its iterations: where its data layers stand, and its random state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe.net import Net
from caffe_core import CPU
from caffe_core.random import random_state, set_random_state
from caffe_layers import Layer
from caffe_layers.data.memory_data import MemoryData
from caffe_layers.data.source import Source
from caffe_layers.drawing import Drawing

Progress = dict[str, Any]  # plain data, fit for JSON


def take_share(net: Net, rank: int, ranks: int) -> None:
    """Make one of several copies of a net read its own records, and draw its own random numbers."""
    for layer in _layers(net):
        if isinstance(layer, Source):
            layer.rank, layer.ranks = rank, ranks
        elif isinstance(layer, Drawing) and layer.state:
            layer.state[0].mutable_view("data", CPU)[0] ^= rank * 0x9E3779B9 % 2**32


def rewind(net: Net) -> None:
    for layer in _layers(net):
        if isinstance(layer, Source):
            layer.seek(layer.seed, 0)


def skip_batches(net: Net, count: int) -> None:
    for layer in _layers(net):
        if isinstance(layer, Source):
            layer.seek(layer.seed, layer.position + count * layer.stride)


def record(nets: Sequence[Net]) -> Progress:
    layers = {key: state for key, layer in _named(nets).items() if (state := _state(layer))}
    return {"random": random_state(), "layers": layers}


def resume(nets: Sequence[Net], recorded: Sequence[Progress], rank: int) -> None:
    """`recorded` has each rank's. A layer or a rank that is new since then keeps the random state that it has."""
    own = recorded[rank] if rank < len(recorded) else None
    if own:
        set_random_state(own["random"])
    for key, layer in _named(nets).items():
        state = (own or recorded[0])["layers"].get(key, {})
        if isinstance(layer, Source) and state:
            layer.seek(state["seed"], state["position"])
        elif isinstance(layer, MemoryData) and state and layer.arrays:
            layer.position = state["position"] // layer.batch_size * layer.batch_size % len(layer.arrays[0])
        for blob, values in zip(layer.state, state.get("state", ()), strict=False):
            if own and blob.count == len(values):
                blob.mutable_view("data", CPU)[...] = np.reshape(values, blob.shape)


def _state(layer: Layer) -> Progress:
    if isinstance(layer, Source):
        return {"seed": layer.seed, "position": layer.position}
    if isinstance(layer, MemoryData):
        return {"position": layer.position}
    return {"state": [blob.view("data", CPU).ravel().tolist() for blob in layer.state]} if layer.state else {}


def _named(nets: Sequence[Net]) -> dict[str, Layer]:
    """Layers without parameters may have the same name."""
    named: dict[str, Layer] = {}
    for number, net in enumerate(nets):
        for layer in _layers(net):
            key = f"{number}/{layer.type}/{layer.name}"
            named[key if key not in named else f"{key}/{len(named)}"] = layer
    return named


def _layers(net: Net) -> list[Layer]:
    return [node.layer for node in net.graph.nodes]

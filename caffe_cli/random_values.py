"""Seeded random values for a net that has none, valid for the layers that read them."""

import numpy as np

from caffe import Net
from caffe.graph import Value
from caffe_core import Array
from caffe_core.ops import Alias


def randomize_params(net: Net, rng: np.random.Generator, only_zeros: bool) -> None:
    for layer in net.layers:
        for index, blob in enumerate(layer.blobs):
            if not (only_zeros and blob.cpu_data().any()):
                blob.data[...] = _as_float32(layer.sample_param(index, rng))


def randomize_inputs(net: Net, rng: np.random.Generator) -> None:
    for node in net.graph.nodes:
        for value in node.tops if node.is_input else ():
            blob, special = net.blobs[value.name], _special_values(net, value, rng)
            values = rng.standard_normal(blob.shape, np.float32) if special is None else special
            blob.data[...] = _as_float32(values).reshape(blob.shape)


def randomize_output_diffs(net: Net, rng: np.random.Generator) -> None:
    """A loss keeps its weight."""
    for name in net.outputs:
        if not net.blob_loss_weights[name]:
            net.blobs[name].diff[...] = rng.standard_normal(net.blobs[name].shape, np.float32)


def _special_values(net: Net, value: Value, rng: np.random.Generator) -> Array | None:
    """What a layer asks of this value, also through splits and reshapes."""
    waiting = [value]
    while waiting:
        if node := (value := waiting.pop()).consumer:
            bottom = [net.graph.shapes[each] for each in node.bottoms]
            if (values := node.layer.sample_bottom(node.bottoms.index(value), bottom, rng)) is not None:
                return values
            if isinstance(node.layer.op(bottom), Alias):
                waiting += node.tops
    return None


def _as_float32(values: Array) -> Array:
    """So that a float64 net gets the very same numbers."""
    return np.asarray(values, np.float32)

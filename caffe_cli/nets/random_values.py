"""Seeded random values for a net that has none, valid for the layers that read them."""

import numpy as np

from caffe import Net
from caffe.graph import Value
from caffe_core import Array
from caffe_core.ops import Alias
from caffe_layers.data.dummy_data import DummyData
from caffe_layers.data.memory_data import MemoryData


def randomize_params(net: Net, rng: np.random.Generator, only_zeros: bool) -> None:
    for layer in (node.layer for node in net.graph.nodes):
        for index, blob in enumerate(layer.blobs):
            if not (only_zeros and blob.cpu_data().any()):
                blob.data[...] = _as_float32(layer.sample_param(index, rng))


def randomize_inputs(net: Net, rng: np.random.Generator) -> None:
    for node in net.graph.nodes:
        if node.is_input:
            for value in node.tops:
                net.blobs[value.name].data[...] = _values_for(net, value, rng)
        elif isinstance(node.layer, MemoryData):
            node.layer.set_arrays(*(_values_for(net, value, rng) for value in node.tops))
        elif isinstance(node.layer, DummyData):  # No filler gives a valid `im_info`, and few give valid labels.
            for index, value in enumerate(node.tops):
                if (values := _constrained_values(net, value, rng)) is not None:
                    node.layer.hold(index)
                    net.blobs[value.name].data[...] = _as_float32(values).reshape(net.graph.shapes[value])


def randomize_output_diffs(net: Net, rng: np.random.Generator) -> None:
    """Give each output a random diff, except for losses, whose diff is their loss weight."""
    for name in net.outputs:
        if not net.blob_loss_weights[name]:
            net.blobs[name].diff[...] = rng.standard_normal(net.blobs[name].shape, np.float32)


def _values_for(net: Net, value: Value, rng: np.random.Generator) -> Array:
    shape, constrained = net.graph.shapes[value], _constrained_values(net, value, rng)
    return rng.standard_normal(shape, np.float32) if constrained is None else _as_float32(constrained).reshape(shape)


def _constrained_values(net: Net, value: Value, rng: np.random.Generator) -> Array | None:
    """Valid values, such as labels, if a layer that reads `value` needs them, even behind a Split or a Reshape."""
    waiting = [value]
    while waiting:
        if node := (value := waiting.pop()).consumer:
            bottom = [net.graph.shapes[each] for each in node.bottoms]
            if (values := node.layer.sample_bottom(node.bottoms.index(value), bottom, rng)) is not None:
                return values
            if node.layer.op(bottom) == Alias():
                waiting += node.tops
    return None


def _as_float32(values: Array) -> Array:
    """Rounding to float32 gives a float64 net exactly the same numbers as a float32 one."""
    return np.asarray(values, np.float32)

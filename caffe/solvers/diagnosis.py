"""Explains why a net does not learn: weights that are all zero, NaNs and infinities, and Caffe's `debug_info`."""

from collections.abc import Iterator

import numpy as np

from caffe.graph import Node
from caffe.net import Net
from caffe_core import Array


def zero_weights(net: Net) -> Iterator[str]:
    """A warning for each layer that multiplies by all-zero weights. A net's last layer can learn from zeros."""
    for node in net.graph.nodes:
        layer = node.layer
        multiplies = layer.macs([net.graph.shapes[value] for value in node.bottoms]) > 0
        if multiplies and any(blob.num_axes > 1 and not blob.cpu_data().any() for blob in layer.blobs):
            if not any(layer.param_propagate_down):
                yield f"{layer} has weights that are all zero and do not learn, so nothing before it can learn either"
            elif layer.type == "Deconvolution" or not _feeds_only_losses(node):
                yield f"{layer} starts with weights that are all zero, and may never learn; give it a weight_filler"


def _feeds_only_losses(node: Node) -> bool:
    readers = (top.consumer for top in node.tops if top.consumer and top.needs_diff)
    return all(each.layer.is_loss or (each.layer.type == "Split" and _feeds_only_losses(each)) for each in readers)


def first_not_finite(net: Net) -> str:
    """Where the last forward pass first met a NaN or an infinity."""
    advice = "try a lower base_lr or clip_gradients"
    for node in net.graph.nodes:
        if any(_non_finite(blob.cpu_data()) for blob in node.layer.blobs):
            return f"{node.layer} is the first with parameters that are not finite; {advice}"
        for top in node.tops:
            if found := _non_finite(net.passes.tracker.lazy.last_data(top)):
                advice = advice if node.bottoms else "check the data"
                return f"{node.layer} is the first to give {found}, in '{top.name}'; {advice}"
    return f"every layer's output is finite, but their sum is not; {advice}"


def _non_finite(array: Array) -> str | None:
    return None if np.isfinite(array).all() else "NaN" if np.isnan(array).any() else "infinity"


def magnitudes(net: Net) -> Iterator[str]:
    """Caffe's debug_info: the mean absolute value of each top, each parameter and each parameter's gradient."""
    last_data = net.passes.tracker.lazy.last_data
    for node in net.graph.nodes:
        for top in node.tops:
            yield f"[Forward] Layer {node.layer.name}, top blob {top.name} data: {_mean(last_data(top))}"
        for index, blob in enumerate(node.layer.blobs):
            yield f"[Forward] Layer {node.layer.name}, param blob {index} data: {_mean(blob.cpu_data())}"
    for layer in reversed(net.graph.layers):
        for index in filter(layer.learns, range(len(layer.blobs))):
            yield f"[Backward] Layer {layer.name}, param blob {index} diff: {_mean(layer.blobs[index].cpu_diff())}"


def _mean(array: Array) -> str:
    return f"{abs(array).sum() / max(array.size, 1):g}"

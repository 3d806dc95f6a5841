"""Offsets for a Crop that gives none.

Caffe crops at 0. In the forks of HED and the first FCN nets, Crop has no fields, and aligns its bottoms by geometry.
Their nets are recognised by a convolution that pads by more than its kernel size, which leaves a margin to crop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caffe.graph.model import Node, Shapes, Value
from caffe_core import Array
from caffe_core.ops import Window
from caffe_layers.layer import warn_once
from caffe_layers.shape.crop import Crop
from caffe_layers.vision.convolution import Convolution
from caffe_layers.vision.deconvolution import Deconvolution
from caffe_layers.vision.im2col import Im2col
from caffe_layers.vision.pooling import Pooling


class CoordMap(NamedTuple):
    """Pixel (row, column) of a blob is centred on scale * (row, column) + shift in an earlier blob."""

    scale: Array
    shift: Array


def complete_crop(node: Node, shapes: Shapes) -> None:
    """Give the forks' Crop its offsets, before it is set up."""
    param = node.layer.spec.crop_param
    if node.layer.type != "Crop" or param.ListFields() or not any(offsets := _aligning_offsets(node, shapes)):
        return
    who = f"{node.layer} has no offset, so '{node.tops[0].name}' is cropped"
    if any(map(_pads_beyond_kernel, _ancestors(node.bottoms[0]))):
        param.offset[:] = offsets
        warn_once(f"{who} at {offsets}, as by the forks of HED and FCN; for Caffe's, give crop_param {{ offset: 0 }}")
    else:
        warn_once(f"{who} at 0, as by Caffe; to align its bottoms, give crop_param {{ offset: {offsets} }}")


def _aligning_offsets(crop: Node, shapes: Shapes) -> list[int]:
    """The row and column offsets that align the bottoms. Empty if no crop by whole pixels does."""
    (origin, source), (other_origin, reference) = (_traced_back(value, shapes) for value in crop.bottoms)
    offsets = (reference.shift - source.shift) / source.scale
    whole = offsets.round()
    aligns = origin is other_origin and np.allclose([*source.scale, *offsets], [*reference.scale, *whole])
    return whole.astype(int).tolist() if aligns and whole.min() >= 0 else []


def _traced_back(value: Value, shapes: Shapes) -> tuple[Value, CoordMap]:
    """The earliest blob to which this one's pixels can be traced, and where they lie in it."""
    total = CoordMap(np.ones(2), np.zeros(2))
    for node in _ancestors(value):
        if not (step := _coord_map(node, value, shapes)):
            break
        value, total = node.bottoms[0], CoordMap(step.scale * total.scale, step.scale * total.shift + step.shift)
    return value, total


def _ancestors(value: Value) -> Iterator[Node]:
    """The layers before a value, nearest first. As in the forks, only each layer's first bottom is followed."""
    while (node := value.producer) and node.bottoms:
        yield node
        value = node.bottoms[0]


def _coord_map(node: Node, top: Value, shapes: Shapes) -> CoordMap | None:
    layer, before, after = node.layer, shapes[node.bottoms[0]], shapes[top]
    if not len(before) == len(after) == 4:
        return None
    if isinstance(layer, Crop):
        return CoordMap(np.ones(2), np.array(layer.offsets[2:]))
    if isinstance(layer, Pooling):
        return _window_map(layer.window(before))
    if isinstance(layer, Convolution | Im2col):
        if layer.axis != 1:
            return None
        scale, shift = step = _window_map(layer.window)
        return CoordMap(1 / scale, -shift / scale) if isinstance(layer, Deconvolution) else step
    return CoordMap(np.ones(2), np.zeros(2)) if before[2:] == after[2:] else None


def _window_map(window: Window) -> CoordMap:
    return CoordMap(np.array(window.stride), (np.array(window.span) - 1) / 2 - window.pad)


def _pads_beyond_kernel(node: Node) -> bool:
    """A dilated kernel counts with its gaps."""
    layer = node.layer
    if not isinstance(layer, Convolution) or isinstance(layer, Deconvolution):
        return False
    return bool(np.greater(layer.window.pad, layer.window.span).any())

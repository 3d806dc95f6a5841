from collections.abc import Iterator, Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, Layer, register
from caffe_layers.activation.neuron import Neuron
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import FillerParameter


@register
class PReLU(Neuron):
    """x where it is positive, and x times a learned slope elsewhere: one for each channel, or one for all."""

    cases = (Case(bottoms=[(2, 20, 4, 3)]), Case(bottoms=[(5, 7)]), Case("channel_shared: true"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.prelu_param
        require(len(bottom[0]) > 1, f"the bottom needs a channel axis, and is {shape_text(bottom[0])}")
        self.shared = param.channel_shared
        filler = param.filler if param.HasField("filler") else FillerParameter(value=0.25)
        self.add_param(() if self.shared else bottom[0][1:2], filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = self.shared or bottom[0][1:2] == self.blobs[0].shape
        require(fits, f"it has {self.blobs[0].count} slopes, but the bottom is {shape_text(bottom[0])}")
        return [bottom[0]]

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.where(self.slopes(x) == 0, 0, self.slopes(x) * np.minimum(x, 0))

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, self.slopes(x))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        if self.learns(0):
            terms = self.diff(top[0]) * np.minimum(self.data(bottom[0]), 0)
            self.add_diff(self.blobs[0], terms.reshape(len(terms), self.blobs[0].count, -1).sum(axis=2).sum(axis=0))
        if propagate_down[0]:
            super().backward(top, propagate_down, bottom)

    def in_pieces(self, *arrays: Array) -> Iterator[list[Array]]:
        """An element's slope depends on its channel, so the arrays are not split."""
        yield list(arrays)

    def slopes(self, x: Array) -> Array:
        return self.data(self.blobs[0]).reshape(-1, *[1] * (x.ndim - 2))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return None if self.shared else ops.Activation(slopes=self.param(0))

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self if self.shared else None

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul
from caffe_layers.layer import Case, Layer
from caffe_layers.registry import register
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import FillerParameter


@register
class Normalize(Layer):
    """scale·x / √(Σx² + eps), summing over each image, or without `across_spatial` over each pixel's channels."""

    param_field = "norm_param"
    cases = (Case(), Case("across_spatial: false channel_shared: false"), Case("channel_shared: false", [(3, 7)]))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.norm = param = self.spec.norm_param
        require(len(bottom[0]) > 1, f"the bottom needs a channel axis, and is {shape_text(bottom[0])}")
        filler = param.scale_filler if param.HasField("scale_filler") else FillerParameter(value=1)
        self.add_param(() if param.channel_shared else bottom[0][1:2], filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = len(bottom[0]) > 1 and self.blobs[0].shape in ((), bottom[0][1:2])
        require(fits, f"it has {self.blobs[0].count} scales, but the bottom is {shape_text(bottom[0])}")
        return [bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, y = self.channel_rows(self.data(bottom[0])), self.channel_rows(self.mutable_data(top[0]))
        caffe_mul(x, x, y)
        caffe_mul(x, (self.total(y) + self.norm.eps) ** -0.5, y)
        y *= self.scale()

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, dy = self.channel_rows(self.data(bottom[0])), self.channel_rows(self.diff(top[0]))
        inverse = (self.total(x * x) + self.norm.eps) ** -0.5
        unit = x * inverse
        if self.learns(0):
            by_channel = (dy * unit).sum(axis=2).sum(axis=0)
            self.add_diff(self.blobs[0], by_channel.sum(keepdims=True) if self.norm.channel_shared else by_channel)
        if propagate_down[0]:
            dy = dy * self.scale()
            caffe_mul(dy - unit * self.total(dy * unit), inverse, self.channel_rows(self.mutable_diff(bottom[0])))

    def scale(self) -> Array:
        return self.data(self.blobs[0]).reshape(-1, 1)

    def total(self, x: Array) -> Array:
        by_pixel = x.sum(axis=1, keepdims=True)
        return by_pixel.sum(axis=2, keepdims=True) if self.norm.across_spatial else by_pixel

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        return rng.uniform(5, 20, self.blobs[0].shape)

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self.with_channels_last()

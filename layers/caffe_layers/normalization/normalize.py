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
        for x, y in self.by_images(*map(self.channel_rows, (self.data(bottom[0]), self.mutable_data(top[0])))):
            caffe_mul(x, self.inverse_length(x), y)
            y *= self.scale()

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        arrays = [self.data(bottom[0]), self.diff(top[0])]
        arrays += [self.mutable_diff(bottom[0])] if propagate_down[0] else []
        for x, dy, *diffs in self.by_images(*map(self.channel_rows, arrays)):
            inverse = self.inverse_length(x)
            unit = x * inverse
            if self.learns(0):
                by_channel = self.dots(dy.swapaxes(1, 2), unit.swapaxes(1, 2)).sum(axis=0)
                self.add_diff(self.blobs[0], by_channel.sum(keepdims=True) if self.norm.channel_shared else by_channel)
            for dx in diffs:
                caffe_mul(dy, self.scale(), dx)
                unit *= self.total(dx, unit)
                dx -= unit
                dx *= inverse

    def scale(self) -> Array:
        return self.data(self.blobs[0]).reshape(-1, 1)

    def inverse_length(self, x: Array) -> Array:
        return (self.total(x, x) + self.norm.eps) ** -0.5

    def total(self, a: Array, b: Array) -> Array:
        by_pixel = self.dots(a, b)[:, None]
        return by_pixel.sum(axis=2, keepdims=True) if self.norm.across_spatial else by_pixel

    def dots(self, a: Array, b: Array) -> Array:
        """Along the middle axis. CuPy's einsum calls cuBLAS, which a graph cannot capture."""
        return (a * b).sum(axis=1) if self.device.is_gpu else np.einsum("ijk,ijk->ik", a, b)

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        return rng.uniform(5, 20, self.blobs[0].shape)

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self.with_channels_last()

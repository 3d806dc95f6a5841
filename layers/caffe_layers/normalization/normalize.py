import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, Layer, register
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
        self.set_data(top[0], self.unit(self.planes(self.data(bottom[0]))) * self.scale())

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, dy = self.planes(self.data(bottom[0])), self.planes(self.diff(top[0]))
        unit = self.unit(x)
        if self.learns(0):
            by_channel = (dy * unit).sum(axis=2).sum(axis=0)
            self.add_diff(self.blobs[0], by_channel.sum(keepdims=True) if self.norm.channel_shared else by_channel)
        if propagate_down[0]:
            self.set_diff(bottom[0], self.unit_gradient(0, [x], unit, dy * self.scale()))

    def unit(self, x: Array) -> Array:
        return x * self.inverse_length(x)

    def unit_gradient(self, index: int, xs: Sequence[Array], unit: Array, dy: Array) -> Array:
        return (dy - unit * self.total(dy * unit)) * self.inverse_length(xs[0])

    def inverse_length(self, x: Array) -> Array:
        return (self.total(x * x) + self.norm.eps) ** -0.5

    def total(self, terms: Array) -> Array:
        return terms.sum(axis=(1, 2) if self.norm.across_spatial else 1, keepdims=True)

    def scale(self) -> Array:
        return self.data(self.blobs[0]).reshape(-1, 1)

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        return rng.uniform(5, 20, self.blobs[0].shape)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        length = math.prod(bottom[0][1:]) if self.norm.across_spatial else bottom[0][1]
        formula = ops.RowFormula(self.unit, self.unit_gradient, length=length)
        return None if self.norm.channel_shared else ops.ScaledFormula(formula, ops.Affine(self.param(0), None))

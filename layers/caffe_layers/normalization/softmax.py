from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, Layer, register


def softmax_terms(x: Array, axis: int, out: Array = None) -> tuple[Array, Array]:
    """Softmax's numerators, exp(x − max), and their sums along the axis."""
    largest = x.max(axis=axis, keepdims=True)
    exps = x - largest if out is None else np.subtract(x, largest, out=out)
    np.exp(exps, out=exps)
    return exps, exps.sum(axis=axis, keepdims=True)


def softmax(x: Array, axis: int) -> Array:
    exps, totals = softmax_terms(x, axis)
    exps /= totals
    return exps


@register
class Softmax(Layer):
    """exp(x) / Σ exp(x) along one axis."""

    cases = (Case(), Case(bottoms=[(3, 70)]), Case("axis: -1"), Case("axis: 2"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        canonical_axis(self.spec.softmax_param.axis, bottom[0])
        return [bottom[0]]

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        axis = canonical_axis(self.spec.softmax_param.axis, bottom[0])
        return ops.Softmax(over_channels=axis == 1) if axis in (1, len(bottom[0]) - 1) else None

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.set_data(top[0], softmax(self.data(bottom[0]), self.spec.softmax_param.axis))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        y, dy = self.data(top[0]), self.diff(top[0])
        self.set_diff(bottom[0], y * (dy - (dy * y).sum(axis=self.spec.softmax_param.axis, keepdims=True)))

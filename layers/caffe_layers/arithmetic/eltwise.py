import functools
import itertools
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul, ops
from caffe_layers import MANY, Case, Layer, register, require_same_shapes
from caffe_prototxt.errors import require
from caffe_prototxt.schema import EltwiseParameter

_COMBINERS: dict[int, np.ufunc] = {
    EltwiseParameter.SUM: np.add,
    EltwiseParameter.PROD: np.multiply,
    EltwiseParameter.MAX: np.maximum,
}


@register
class Eltwise(Layer):
    """The weighted sum, the product or the maximum of bottoms of one shape."""

    bottoms = (2, MANY)
    cases = (
        Case("", [(2, 5, 4, 3)] * 2),
        Case("coeff: 1 coeff: -0.5 coeff: 2", [(2, 5, 3)] * 3),
        Case("operation: PROD", [(2, 5, 3)] * 3),
        Case("operation: MAX", [(2, 5, 3)] * 3),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.eltwise_param
        self.operation = param.operation
        self.coeffs = list(param.coeff) or [1.0] * len(bottom)
        require(len(self.coeffs) == len(bottom), "give one coeff for each bottom, or none")
        require(not param.coeff or self.operation == param.SUM, "only SUM takes coeff")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_same_shapes(bottom)
        return [bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for y, *xs in self.in_pieces(self.mutable_data(top[0]), *map(self.data, bottom)):
            self.value(*xs, out=y)

    def value(self, *xs: Array, **target: Array) -> Array:
        *terms, last = (x if coeff == 1 else coeff * x for coeff, x in zip(self.coeffs, xs, strict=True))
        combine = _COMBINERS[self.operation]
        return combine(functools.reduce(combine, terms), last, **target)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        for index in itertools.compress(range(len(bottom)), propagate_down):
            arrays = self.diff(top[0]), self.mutable_diff(bottom[index]), *map(self.data, bottom)
            for dy, dx, *xs in self.in_pieces(*arrays):
                caffe_mul(dy, self.slope(index, xs), dx)

    def slope(self, index: int, xs: Sequence[Array]) -> Array:
        if self.operation == EltwiseParameter.SUM:
            return self.coeffs[index]
        if self.operation == EltwiseParameter.PROD:
            return functools.reduce(np.multiply, [*xs[:index], *xs[index + 1 :]])
        # A tie between the first two bottoms goes to the second; a later one must be larger to win.
        order = [1, 0, *range(2, len(xs))]
        rank = order.index(index)
        wins = [xs[index] > xs[other] for other in order[:rank]]
        wins += [xs[index] >= xs[other] for other in order[rank + 1 :]]
        return functools.reduce(np.logical_and, wins)

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if self.operation == EltwiseParameter.SUM and self.coeffs == [1, 1]:
            return ops.Add()
        formula = ops.Formula(self.value, lambda index, xs, _, dy: dy * self.slope(index, xs), len(bottom))
        return formula if len(bottom) <= ops.Formula.MOST_BOTTOMS else None

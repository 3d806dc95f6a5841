"""The base of layers that are one formula over rows of their bottoms, which serves as plain layer and as op."""

import itertools
import math
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Layer, shapes_text
from caffe_prototxt.errors import require


class ByRows(Layer):
    def formula(self, bottom: Sequence[Shape]) -> ops.RowFormula:
        raise NotImplementedError

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        formula, xs = self.as_rows(bottom)
        values = formula.value(*xs)
        if isinstance(formula, ops.SumFormula):
            values = values.reshape(top[0].count, -1).sum(axis=1) / formula.divisor
        self.set_data(top[0], values)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        formula, xs = self.as_rows(bottom)
        rows = min(len(xs[0]), top[0].count)
        y, dy = self.data(top[0]).reshape(rows, -1), self.diff(top[0]).reshape(rows, -1)
        dy = dy / formula.divisor if isinstance(formula, ops.SumFormula) else dy
        for index, blob in itertools.compress(enumerate(bottom), propagate_down):
            self.mutable_diff(blob).reshape(xs[0].shape)[...] = formula.gradient(index, xs, y, dy)

    def as_rows(self, bottom: Sequence[Blob]) -> tuple[ops.RowFormula, list[Array]]:
        formula = self.formula([blob.shape for blob in bottom])
        return formula, [self.data(blob).reshape(bottom[0].count // formula.length, -1) for blob in bottom]

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return self.formula(bottom)


def require_like_batches(shapes: Sequence[Shape]) -> None:
    fits = shapes[0] and len({(shape[:1], math.prod(shape)) for shape in shapes}) == 1
    require(fits, f"the bottoms must have one batch size and as many elements, but are {shapes_text(shapes)}")

"""The base of layers that are a formula over rows of their bottoms' elements."""

import itertools
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape
from caffe_core.ops import Op, RowFormula, Total
from caffe_layers.layer import Layer


class ByRows(Layer):
    def formula(self, bottom: Sequence[Shape]) -> RowFormula:
        raise NotImplementedError

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        formula, xs = self.terms(bottom)
        values = formula.value(*xs)
        self.set_data(top[0], values.sum(axis=1) if isinstance(formula, Total) else values)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        formula, xs = self.terms(bottom)
        y, dy = (array.reshape(len(xs[0]), -1) for array in (self.data(top[0]), self.diff(top[0])))
        for index, blob in itertools.compress(enumerate(bottom), propagate_down):
            self.mutable_diff(blob).reshape(xs[0].shape)[...] = formula.gradient(index, xs, y, dy)

    def terms(self, bottom: Sequence[Blob]) -> tuple[RowFormula, list[Array]]:
        formula = self.formula([blob.shape for blob in bottom])
        return formula, [self.data(blob).reshape(-1, formula.length) for blob in bottom]

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return self.formula(bottom)

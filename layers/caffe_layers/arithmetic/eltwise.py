import functools
import operator
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, caffe_axpby, caffe_scale
from caffe_core.ops import Add, Op
from caffe_layers.layer import MANY, Case, Layer, require_same_shapes
from caffe_layers.registry import register
from caffe_prototxt.errors import require
from caffe_prototxt.schema import EltwiseParameter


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
        xs = [self.data(blob) for blob in bottom]
        if self.operation == EltwiseParameter.SUM:
            for index, (coeff, x) in enumerate(zip(self.coeffs, xs, strict=True)):
                caffe_axpby(coeff, x, min(index, 1), self.mutable_data(top[0]))
        else:
            combine = operator.mul if self.operation == EltwiseParameter.PROD else self.xp.maximum
            self.set_data(top[0], functools.reduce(combine, xs))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        xs, dy = [self.data(blob) for blob in bottom], self.diff(top[0])
        winners = self.winners(xs) if self.operation == EltwiseParameter.MAX else None
        for index, blob in enumerate(bottom):
            if not propagate_down[index]:
                continue
            if self.operation == EltwiseParameter.SUM:
                caffe_scale(self.coeffs[index], dy, self.mutable_diff(blob))
            elif self.operation == EltwiseParameter.PROD:
                self.set_diff(blob, functools.reduce(operator.mul, xs[:index] + xs[index + 1 :], dy))
            else:
                self.set_diff(blob, dy * (winners == index))

    def winners(self, xs: Sequence[Array]) -> Array:
        """A tie between the first two bottoms goes to the second; a later one must be larger to win."""
        best, winners = xs[1], 1
        for index in (0, *range(2, len(xs))):
            winners = self.xp.where(xs[index] > best, index, winners)
            best = self.xp.maximum(best, xs[index])
        return winners

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Add() if self.operation == EltwiseParameter.SUM and self.coeffs == [1, 1] else None

"""The base of layers that apply one function to each element."""

from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, caffe_mul, ops
from caffe_layers import Layer


class Neuron(Layer):
    is_formula = True  # `value` and `slope` use only what `ops.Formula` allows, so they compile to a kernel.

    def value(self, x: Array) -> Array:
        raise NotImplementedError

    def slope(self, x: Array, y: Array) -> Array:
        """The derivative at x, where the value is y."""
        raise NotImplementedError

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for x, y in self.in_pieces(self.data(bottom[0]), self.mutable_data(top[0])):
            y[...] = self.value(x)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        arrays = self.data(bottom[0]), self.data(top[0]), self.diff(top[0]), self.mutable_diff(bottom[0])
        for x, y, dy, dx in self.in_pieces(*arrays):
            caffe_mul(dy, self.slope(x, y), dx)

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return self.formula() if self.is_formula else None

    def formula(self) -> ops.Formula:
        return ops.Formula(self.value, lambda _, xs, y, dy: dy * self.slope(xs[0], y))

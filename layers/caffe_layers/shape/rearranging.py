"""The base of layers that only permute the bottom's elements."""

from collections.abc import Iterable, Sequence

from caffe_core import Array, Blob, caffe_copy
from caffe_layers import Layer


class Rearranging(Layer):
    def view_pairs(self, x: Array, y: Array) -> Iterable[tuple[Array, Array]]:
        """Views of the bottom's array, each with the view of the top's that holds the same elements."""
        raise NotImplementedError

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for x, y in self.view_pairs(self.data(bottom[0]), self.mutable_data(top[0])):
            caffe_copy(x, y)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        for dx, dy in self.view_pairs(self.mutable_diff(bottom[0]), self.diff(top[0])):
            caffe_copy(dy, dx)

"""The bases of layers whose tops are the bottom's elements in the same order."""

from collections.abc import Sequence

from caffe_core import Blob, Shape, ops
from caffe_core.blob import PARTS, Part
from caffe_layers import Layer


class Sharing(Layer):
    """A layer whose tops can share the bottom's memory, as in Caffe. By default they do with one bottom and one top."""

    @property
    def shared_parts(self) -> Sequence[Part]:
        return PARTS if len(self.spec.bottom) == len(self.spec.top) == 1 else ()


class Aliasing(Sharing):
    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob in top:
            self.set_data(blob, self.data(bottom[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        self.set_diff(bottom[0], self.diff(top[0]))
        for blob in top[1:]:
            self.add_diff(bottom[0], self.diff(blob))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Alias()

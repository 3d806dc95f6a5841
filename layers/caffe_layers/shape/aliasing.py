"""The bases of layers whose tops are the bottom's elements in the same order."""

from collections.abc import Sequence

from caffe_core import Blob, Shape
from caffe_core.blob import PARTS, Part
from caffe_core.ops import Alias, Op
from caffe_layers.layer import Layer


class Sharing(Layer):
    """With one bottom and one top it moves no element, so in a net those two blobs share their memory, as in Caffe."""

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

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Alias()

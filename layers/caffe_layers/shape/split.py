from collections.abc import Sequence

from caffe_core import Blob, Shape, caffe_axpy
from caffe_core.ops import Alias, Op
from caffe_layers.layer import MANY, Case, Layer
from caffe_layers.registry import register


@register
class Split(Layer):
    """Copies the bottom to every top, and sums their gradients."""

    tops = (1, MANY)
    cases = (Case(tops=3),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0]] * len(self.spec.top)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob in top:
            self.set_data(blob, self.data(bottom[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        self.set_diff(bottom[0], self.diff(top[0]))
        for blob in top[1:]:
            caffe_axpy(1, self.diff(blob), self.mutable_diff(bottom[0]))

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Alias()

import itertools
from collections.abc import Sequence

from caffe_core import Blob, Shape, caffe_copy, ops
from caffe_core.blob import canonical_axis
from caffe_layers import MANY, Case, register, shapes_text
from caffe_layers.shape.concat_base import ConcatBase
from caffe_prototxt.errors import require


@register
class Concat(ConcatBase):
    """Joins the bottoms along one axis."""

    bottoms = (1, MANY)
    cases = (Case("", [(2, 20, 4, 3), (2, 3, 4, 3), (2, 8, 4, 3)]), Case("axis: -1", [(2, 3, 4), (2, 3, 2)]))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.read_axis(self.spec.concat_param, "concat_dim")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axis = canonical_axis(self.axis, bottom[0])
        others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in bottom}
        require(len(others) == 1, f"the bottoms may differ only on axis {axis}, but are {shapes_text(bottom)}")
        return [(*bottom[0][:axis], sum(shape[axis] for shape in bottom), *bottom[0][axis + 1 :])]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob, piece in zip(bottom, self.pieces(self.mutable_data(top[0]), bottom), strict=True):
            caffe_copy(self.data(blob), piece)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        pairs = zip(bottom, self.pieces(self.diff(top[0]), bottom), strict=True)
        for blob, piece in itertools.compress(pairs, propagate_down):
            self.set_diff(blob, piece)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Concat(on_channels=canonical_axis(self.axis, bottom[0]) == 1)

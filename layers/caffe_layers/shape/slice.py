import itertools
from collections.abc import Sequence

from caffe_core import Blob, Shape, caffe_copy, ops
from caffe_core.blob import canonical_axis
from caffe_layers import MANY, Case, register
from caffe_layers.shape.concat_base import ConcatBase
from caffe_prototxt.errors import require, shape_text


@register
class Slice(ConcatBase):
    """Cuts the bottom along one axis, at each `slice_point` or into equal parts."""

    tops = (1, MANY)
    cases = (Case("slice_point: 1 slice_point: 4", tops=3), Case("axis: 2", tops=2))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.read_axis(self.spec.slice_param, "slice_dim")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, tops, points = bottom[0], len(self.spec.top), list(self.spec.slice_param.slice_point)
        axis = canonical_axis(self.axis, shape)
        if points:
            require(len(points) == tops - 1, f"{tops} tops need {tops - 1} slice points, not {len(points)}")
            sizes = [end - start for start, end in itertools.pairwise([0, *points, shape[axis]])]
            require(min(sizes) > 0, f"the slice points {points} must rise, and lie inside an axis of {shape[axis]}")
        else:
            require(shape[axis] % tops == 0, f"axis {axis} of {shape_text(shape)} does not divide into {tops} tops")
            sizes = [shape[axis] // tops] * tops
        return [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob, piece in zip(top, self.pieces(self.data(bottom[0]), top), strict=True):
            self.set_data(blob, piece)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        for blob, piece in zip(top, self.pieces(self.mutable_diff(bottom[0]), top), strict=True):
            caffe_copy(self.diff(blob), piece)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Slice(on_channels=canonical_axis(self.axis, bottom[0]) == 1)

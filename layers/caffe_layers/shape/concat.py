import itertools
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, caffe_copy
from caffe_core.blob import canonical_axis
from caffe_core.ops import Join, Op
from caffe_layers.layer import MANY, Case, Layer, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import require


def pieces(whole: Array, parts: Sequence[Blob], axis: int) -> list[Array]:
    """Views of `whole`, cut along `axis` to the sizes of `parts`."""
    cuts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    before = (slice(None),) * (axis % whole.ndim)
    return [whole[*before, start:end] for start, end in itertools.pairwise(cuts)]


@register
class Concat(Layer):
    """Joins the bottoms along one axis."""

    bottoms = (1, MANY)
    cases = (Case("", [(2, 20, 4, 3), (2, 3, 4, 3), (2, 8, 4, 3)]), Case("axis: -1", [(2, 3, 4), (2, 3, 2)]))

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.concat_param
        require(not (param.HasField("axis") and param.HasField("concat_dim")), "give axis or concat_dim, not both")
        self.axis = param.concat_dim if param.HasField("concat_dim") else param.axis

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axis = canonical_axis(self.axis, bottom[0])
        others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in bottom}
        require(len(others) == 1, f"the bottoms may differ only on axis {axis}, but are {shapes_text(bottom)}")
        return [(*bottom[0][:axis], sum(shape[axis] for shape in bottom), *bottom[0][axis + 1 :])]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for blob, piece in zip(bottom, pieces(self.mutable_data(top[0]), bottom, self.axis), strict=True):
            caffe_copy(self.data(blob), piece)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        shares = zip(bottom, pieces(self.diff(top[0]), bottom, self.axis), strict=True)
        for blob, piece in itertools.compress(shares, propagate_down):
            self.set_diff(blob, piece)

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Join() if canonical_axis(self.axis, bottom[0]) == 1 else None

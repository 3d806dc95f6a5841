from collections.abc import Iterable, Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, around_axis, register
from caffe_layers.shape.rearranging import Rearranging


@register
class Reverse(Rearranging):
    """Reverses the order along one axis."""

    cases = (Case(), Case("axis: 2"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        canonical_axis(self.spec.reverse_param.axis, bottom[0])
        return [bottom[0]]

    def view_pairs(self, x: Array, y: Array) -> Iterable[tuple[Array, Array]]:
        return [(self.xp.flip(x, self.spec.reverse_param.axis), y)]

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        outer, size, inner = around_axis(bottom[0], canonical_axis(self.spec.reverse_param.axis, bottom[0]))
        return ops.ResampleAlongAxis(outer, inner, ops.SparseMatrix.copying(np.arange(size)[::-1]))

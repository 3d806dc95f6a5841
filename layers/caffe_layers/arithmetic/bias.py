from collections.abc import Sequence

from caffe_core import Blob, Shape, caffe_add, ops
from caffe_layers import Case, register
from caffe_layers.arithmetic.broadcast import Broadcast


@register
class Bias(Broadcast):
    """x plus a learned term or a second bottom."""

    cases = (Case(), Case("axis: 2 num_axes: -1"), Case("axis: 0", [(2, 5, 4, 3), (2, 5)]))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.add_operand(bottom, self.spec.bias_param, self.spec.bias_param.filler)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        term = self.operand(bottom)
        x, y = self.aligned(self.data(bottom[0]), term), self.aligned(self.mutable_data(top[0]), term)
        caffe_add(x, self.column(term), y)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        if self.operand_needs_gradient(propagate_down):
            self.reduce_into_operand_diff(bottom, self.aligned(self.diff(top[0]), self.operand(bottom)))
        if propagate_down[0]:
            self.set_diff(bottom[0], self.diff(top[0]))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Affine(None, self.param(0)) if self.is_per_channel(bottom) else None

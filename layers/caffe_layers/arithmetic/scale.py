from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul, ops
from caffe_layers import Case, register
from caffe_layers.arithmetic.broadcast import Broadcast
from caffe_prototxt.schema import FillerParameter


@register
class Scale(Broadcast):
    """x times a learned factor or a second bottom, plus a learned bias if `bias_term` is set."""

    cases = (
        Case("bias_term: true", [(2, 20, 4, 3)]),
        Case("axis: 0 num_axes: 0"),
        Case("axis: 2 num_axes: -1 bias_term: true"),
        Case("axis: 0 bias_term: true", [(2, 5, 4, 3), (2, 5)]),
        Case("axis: 0", [(3, 20, 4, 3), (3, 20)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.scale_param
        self.add_operand(bottom, param, param.filler if param.HasField("filler") else FillerParameter(value=1))
        self.biased = param.bias_term
        if self.biased:
            self.add_param(bottom[1] if len(bottom) > 1 else self.blobs[0].shape, param.bias_filler)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        factor = self.operand(bottom)
        y = self.aligned(self.mutable_data(top[0]), factor)
        caffe_mul(self.aligned(self.data(bottom[0]), factor), self.column(factor), y)
        if self.biased:
            y += self.column(self.blobs[-1])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        factor = self.operand(bottom)
        dy = self.aligned(self.diff(top[0]), factor)
        if self.biased and self.learns(len(self.blobs) - 1):
            self.add_diff(self.blobs[-1], dy.sum(axis=2).sum(axis=0))
        if self.operand_needs_gradient(propagate_down):
            self.reduce_into_operand_diff(bottom, dy * self.aligned(self.data(bottom[0]), factor))
        if propagate_down[0]:
            caffe_mul(dy, self.column(factor), self.aligned(self.mutable_diff(bottom[0]), factor))

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        is_bias = self.biased and index == len(self.blobs) - 1
        return rng.uniform(*((-0.2, 0.2) if is_bias else (0.4, 0.9)), self.blobs[index].shape)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if len(bottom[0]) > 2 and bottom[-1] == bottom[0][:2] and self.axis == 0 and not self.biased:
            return ops.Excitation(factors=1)
        return ops.Affine(self.param(0), self.optional_param(1)) if self.is_per_channel(bottom) else None

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul
from caffe_core.blob import canonical_axis
from caffe_core.math import row_dots
from caffe_layers.layer import Case, Layer
from caffe_layers.registry import register
from caffe_prototxt.schema import ReductionParameter


@register
class Reduction(Layer):
    """`coeff` times the sum, absolute sum, sum of squares or mean of all the axes from `axis` on."""

    cases = (
        Case(),
        Case("operation: ASUM axis: 1"),
        Case("operation: SUMSQ axis: 2 coeff: -2"),
        Case("operation: MEAN axis: -1"),
    )

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0][: canonical_axis(self.spec.reduction_param.axis, bottom[0])]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, operation = self.data(bottom[0]).reshape(top[0].count, -1), self.spec.reduction_param.operation
        if operation == ReductionParameter.SUMSQ:
            sums = row_dots(x, x)
        else:
            sums = (abs(x) if operation == ReductionParameter.ASUM else x).sum(axis=1)
        self.set_data(top[0], sums * self.factor(x))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, operation = self.data(bottom[0]).reshape(top[0].count, -1), self.spec.reduction_param.operation
        dy, dx = self.diff(top[0]).reshape(-1, 1) * self.factor(x), self.mutable_diff(bottom[0]).reshape(x.shape)
        if operation == ReductionParameter.ASUM:
            caffe_mul(np.sign(x), dy, dx)
        elif operation == ReductionParameter.SUMSQ:
            caffe_mul(x, 2 * dy, dx)
        else:
            dx[...] = dy

    def factor(self, rows: Array) -> float:
        param = self.spec.reduction_param
        return param.coeff / rows.shape[1] if param.operation == param.MEAN else param.coeff

import math
from collections.abc import Callable, Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, register
from caffe_layers.by_rows import ByRows
from caffe_prototxt.schema import ReductionParameter

# For each operation: the function of x that is summed, and its derivative.
_TERMS: dict[int, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    ReductionParameter.SUM: (lambda x: x, lambda x: 1),
    ReductionParameter.MEAN: (lambda x: x, lambda x: 1),
    ReductionParameter.ASUM: (abs, np.sign),
    ReductionParameter.SUMSQ: (lambda x: x * x, lambda x: 2 * x),
}


@register
class Reduction(ByRows):
    """`coeff` times the sum, absolute sum, sum of squares or mean of all the axes from `axis` on."""

    cases = (
        Case(),
        Case("operation: ASUM axis: 1"),
        Case("operation: SUMSQ axis: 2 coeff: -2"),
        Case("operation: MEAN axis: -1"),
    )

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0][: canonical_axis(self.spec.reduction_param.axis, bottom[0])]]

    def formula(self, bottom: Sequence[Shape]) -> ops.SumFormula:
        param = self.spec.reduction_param
        length = math.prod(bottom[0][param.axis :])
        term, slope = _TERMS[param.operation]
        gain = param.coeff / length if param.operation == param.MEAN else param.coeff
        return ops.SumFormula(lambda x: term(x) * gain, lambda _, xs, y, dy: dy * gain * slope(xs[0]), length=length)

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.by_rows import ByRows
from caffe_prototxt.errors import require, shape_text


@register
class MVN(ByRows):
    """(x − mean) / (deviation + eps), over each channel of an image or over the whole image."""

    cases = (Case(), Case("across_channels: true", [(3, 5)]), Case("normalize_variance: false"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require(len(bottom[0]) <= 4, f"the bottom may have four axes at most, and is {shape_text(bottom[0])}")
        return [(*bottom[0], 1, 1, 1, 1)[:4]]

    def formula(self, bottom: Sequence[Shape]) -> ops.RowFormula:
        length = math.prod(bottom[0][1 if self.spec.mvn_param.across_channels else 2 :])
        return ops.RowFormula(self.value, self.gradient, length=length)

    def value(self, x: Array) -> Array:
        centred = x - mean(x)
        return centred / self.deviation(centred) if self.spec.mvn_param.normalize_variance else centred

    def gradient(self, index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
        dx = dy - mean(dy)
        if not self.spec.mvn_param.normalize_variance:
            return dx
        return (dx - y * mean(dx * y)) / self.deviation(xs[0] - mean(xs[0]))

    def deviation(self, centred: Array) -> Array:
        return np.sqrt(mean(centred * centred)) + self.spec.mvn_param.eps


def mean(rows: Array) -> Array:
    return rows.mean(axis=1, keepdims=True)

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.math import row_dots
from caffe_layers.layer import Case, Layer
from caffe_layers.registry import register
from caffe_prototxt.errors import require, shape_text


@register
class MVN(Layer):
    """(x − mean) / (deviation + eps), over each channel of an image or over the whole image."""

    cases = (Case(), Case("across_channels: true", [(3, 5)]), Case("normalize_variance: false"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require(len(bottom[0]) <= 4, f"the bottom may have four axes at most, and is {shape_text(bottom[0])}")
        return [(*bottom[0], 1, 1, 1, 1)[:4]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        centred = self.centred(self.data(bottom[0]))
        if self.spec.mvn_param.normalize_variance:
            centred /= self.deviation(centred)
        self.set_data(top[0], centred)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        dx = self.centred(self.diff(top[0]))
        if self.spec.mvn_param.normalize_variance:
            y = self.rows(self.data(top[0]))
            dx -= y * (row_dots(dx, y)[:, None] / y.shape[1])
            dx /= self.deviation(self.centred(self.data(bottom[0])))
        self.set_diff(bottom[0], dx)

    def rows(self, array: Array) -> Array:
        return array.reshape(math.prod(array.shape[: 1 if self.spec.mvn_param.across_channels else 2]), -1)

    def centred(self, array: Array) -> Array:
        return self.rows(array) - self.rows(array).mean(axis=1, keepdims=True)

    def deviation(self, centred: Array) -> Array:
        return np.sqrt(row_dots(centred, centred)[:, None] / centred.shape[1]) + self.spec.mvn_param.eps

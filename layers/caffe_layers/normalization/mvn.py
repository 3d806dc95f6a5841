import math
from collections.abc import Iterator, Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_sub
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
        for x, y in self.by_rows(self.data(bottom[0]), self.mutable_data(top[0])):
            caffe_sub(x, self.mean(x), y)
            if self.spec.mvn_param.normalize_variance:
                y /= self.deviation(y)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        arrays = self.data(bottom[0]), self.data(top[0]), self.diff(top[0]), self.mutable_diff(bottom[0])
        for x, y, dy, dx in self.by_rows(*arrays):
            caffe_sub(dy, self.mean(dy), dx)
            if self.spec.mvn_param.normalize_variance:
                dx -= y * (row_dots(dx, y)[:, None] / y.shape[1])
                dx /= self.deviation(x - self.mean(x))

    def by_rows(self, *arrays: Array) -> Iterator[list[Array]]:
        rows = math.prod(arrays[0].shape[: 1 if self.spec.mvn_param.across_channels else 2])
        return self.by_images(*(array.reshape(rows, -1) for array in arrays))

    def mean(self, rows: Array) -> Array:
        return rows.mean(axis=1, keepdims=True)

    def deviation(self, centred: Array) -> Array:
        return np.sqrt(row_dots(centred, centred)[:, None] / centred.shape[1]) + self.spec.mvn_param.eps

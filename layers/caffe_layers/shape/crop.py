import copy
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_copy, caffe_set, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, Layer, register, shapes_text
from caffe_prototxt.errors import require, shape_text


@register
class Crop(Layer):
    """Cuts the first bottom to the second one's size on the axes from `axis` on, starting at `offset`."""

    bottoms: ClassVar[tuple[int, int]] = (2, 2)
    graded_bottoms = 1
    cases: ClassVar[Sequence[Case]] = (
        Case("offset: 1", [(2, 3, 6, 5), (1, 1, 4, 4)]),
        Case("axis: 1 offset: [1, 0, 2]", [(2, 4, 5, 6), (2, 2, 5, 3)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param, axes = self.spec.crop_param, len(bottom[0])
        self.axis = canonical_axis(param.axis, bottom[0])
        given, cropped = list(param.offset) or [0], axes - self.axis
        require(len(given) in (1, cropped), f"give offset once or for each of {cropped} axes, not {len(given)} times")
        self.offsets = [0] * self.axis + given * (cropped // len(given))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        source, reference = bottom
        same_axes = len(source) == len(reference) == len(self.offsets)
        require(same_axes, f"both bottoms need {len(self.offsets)} axes, but are {shapes_text(bottom)}")
        shape = source[: self.axis] + reference[self.axis :]
        fits = all(start + size <= whole for start, size, whole in zip(self.offsets, shape, source, strict=True))
        require(fits, f"{shape_text(shape)} at offsets {self.offsets} does not fit in {shape_text(source)}")
        return [shape]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.set_data(top[0], self.region(self.data(bottom[0]), top[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        dx = self.mutable_diff(bottom[0])
        caffe_set(0, dx)
        caffe_copy(self.diff(top[0]), self.region(dx, top[0]))

    def region(self, whole: Array, top: Blob) -> Array:
        return whole[*(slice(start, start + size) for start, size in zip(self.offsets, top.shape, strict=True))]

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        layer = copy.copy(self)
        layer.offsets = self.offsets[:1] + self.offsets[2:] + self.offsets[1:2]
        return layer

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        (shape,) = self.reshape(bottom)
        if len(shape) != 4 or shape[:2] != bottom[0][:2] or 0 in shape:
            return None
        return ops.Resample(*(ops.SparseMatrix.copying(self.offsets[axis] + np.arange(shape[axis])) for axis in (2, 3)))

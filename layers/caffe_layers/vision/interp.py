from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.ops import Op, Resample, SparseMatrix
from caffe_layers.layer import Case, Layer, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import require, shape_text


@register
class Interp(Layer):
    """Bilinear resizing that keeps the corner pixels in place: to a size, by factors, or to a second bottom's size.

    Negative `pad_beg` and `pad_end` crop the bottom first.
    """

    bottoms = (1, 2)
    graded_bottoms = 1
    cases = (
        Case("zoom_factor: 3"),
        Case("height: 3 width: 7 pad_beg: -1 pad_end: -2", [(2, 3, 9, 6)]),
        Case("shrink_factor: 2", [(2, 3, 7, 2)]),
        Case("", [(2, 3, 1, 1), (2, 5, 4, 3)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.interp = param = self.spec.interp_param
        factors = param.HasField("zoom_factor") + param.HasField("shrink_factor")
        sized = param.HasField("height") and param.HasField("width")
        self.size = (param.height, param.width) if sized and factors != 1 else None  # the fork's order of precedence
        self.follows = param.use_blob_size or not (sized or factors)
        require(len(bottom) > 1 or not self.follows, "give height and width, a factor, or a second bottom")
        require(min(param.zoom_factor, param.shrink_factor, *self.size or ()) > 0, "sizes and factors must be above 0")
        require(max(param.pad_beg, param.pad_end) <= 0, "pad_beg and pad_end can only crop, so must not be above 0")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require(all(len(shape) == 4 for shape in bottom), f"it needs four axes, not {shapes_text(bottom)}")
        param, shape = self.interp, bottom[0]
        cropped = [size + param.pad_beg + param.pad_end for size in shape[2:]]
        require(min(cropped) > 0, f"pad_beg and pad_end leave nothing of {shape_text(shape)}")
        size = self.size or tuple((size - 1) // param.shrink_factor * param.zoom_factor + 1 for size in cropped)
        if len(bottom) > 1:
            agrees = self.follows or size == bottom[1][2:]
            require(agrees, f"its fields give {shape_text(size)}, but the second bottom is {shape_text(bottom[1])}")
        return [shape[:2] + (bottom[1][2:] if len(bottom) > 1 else size)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        result = self.data(bottom[0])
        for axis in (3, 2):
            result = self.blend(result, axis, top[0].shape[axis])
        self.set_data(top[0], result)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        xp, gradient = self.xp, self.diff(top[0])
        for axis in (2, 3):
            before, after, share = self.neighbours(xp, bottom[0].shape[axis], gradient.shape[axis])
            lines, share = xp.moveaxis(gradient, axis, 0), share.reshape(-1, 1, 1, 1)
            sums = xp.zeros((bottom[0].shape[axis], *lines.shape[1:]), self.dtype)
            xp.add.at(sums, before, lines * (1 - share))
            xp.add.at(sums, after, xp.where(share > 0, lines * share, 0))
            gradient = xp.moveaxis(sums, 0, axis)
        self.set_diff(bottom[0], gradient)

    def neighbours(self, xp: Any, inputs: int, outputs: int) -> tuple[Array, Array, Array]:
        """For each output along an axis: the inputs before and after it, and its share of the way between them."""
        start = -self.interp.pad_beg
        last = inputs - 1 - start + self.interp.pad_end
        places = xp.arange(outputs, dtype=np.float32) * np.float32(last / max(outputs - 1, 1))
        before = xp.minimum(places.astype(np.int64), last)
        return start + before, start + xp.minimum(before + 1, last), (places - before).astype(self.dtype)

    def blend(self, x: Array, axis: int, outputs: int) -> Array:
        before, after, share = self.neighbours(self.xp, x.shape[axis], outputs)
        first, share = x.take(before, axis=axis), share.reshape(-1, *[1] * (x.ndim - axis - 1))
        return self.xp.where(share > 0, first * (1 - share) + x.take(after, axis=axis) * share, first)

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        def links(inputs: int, outputs: int) -> SparseMatrix:
            before, after, share = self.neighbours(np, inputs, outputs)
            return SparseMatrix(np.append(before, after), np.tile(np.arange(outputs), 2), np.append(1 - share, share))

        return Resample(*map(links, bottom[0][2:], self.reshape(bottom)[0][2:]))

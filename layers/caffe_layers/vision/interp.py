import itertools
import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul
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
        down, across = self.plane_axes
        x, y = self.data(bottom[0]), self.mutable_data(top[0])
        wide = self.blend(x, across, *self.neighbours(x.shape[across], y.shape[across]))
        wide, y = (array.reshape(-1, array.shape[down], math.prod(array.shape[down + 1 :])) for array in (wide, y))
        neighbours = self.neighbours(wide.shape[1], y.shape[1])
        if self.device.is_gpu:
            y[...] = self.blend(wide, 1, *neighbours)
            return
        # The rows between the same two neighbours share their difference, and are written in two passes.
        before, after, share = neighbours
        starts = np.flatnonzero(np.diff(before, prepend=-1)).tolist()
        for start, end in itertools.pairwise([*starts, len(before)]):
            first, rows = wide[:, before[start], None], y[:, start:end]
            caffe_mul(wide[:, after[start], None] - first, share[start:end, None], rows)
            rows += first

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        xp, gradient = self.xp, self.diff(top[0])
        for axis in self.plane_axes:
            inputs, lines = bottom[0].shape[axis], xp.moveaxis(gradient, axis, -1)
            identity = (xp.arange(inputs)[:, None] == xp.arange(inputs)).astype(self.dtype)
            weights = self.blend(identity, 0, *self.neighbours(inputs, lines.shape[-1]))
            spread = self.matmul(xp.ascontiguousarray(lines).reshape(-1, len(weights)), weights)
            gradient = xp.moveaxis(spread.reshape(*lines.shape[:-1], inputs), -1, axis)
        self.set_diff(bottom[0], gradient)

    def neighbours(self, inputs: int, outputs: int) -> tuple[Array, Array, Array]:
        """For each output along an axis: the inputs before and after it, and its share of the way between them."""
        xp, start = self.xp, -self.interp.pad_beg
        last = inputs - 1 - start + self.interp.pad_end
        places = xp.arange(outputs, dtype=np.float32) * np.float32(last / max(outputs - 1, 1))
        before = xp.minimum(places.astype(np.int64), last)
        return start + before, start + xp.minimum(before + 1, last), (places - before).astype(self.dtype)

    def blend(self, x: Array, axis: int, before: Array, after: Array, share: Array) -> Array:
        first, result = x.take(before, axis=axis), x.take(after, axis=axis)
        result -= first
        result *= share.reshape(-1, *[1] * (x.ndim - axis - 1))
        result += first
        return result

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self.with_channels_last()

from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, Layer, register, shapes_text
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
        self.uses_second_bottom = param.use_blob_size or not (sized or factors)
        require(len(bottom) > 1 or not self.uses_second_bottom, "give height and width, a factor, or a second bottom")
        require(min(param.zoom_factor, param.shrink_factor, *self.size or ()) > 0, "sizes and factors must be above 0")
        require(max(param.pad_beg, param.pad_end) <= 0, "pad_beg and pad_end can only crop, so must not be above 0")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require(all(len(shape) == 4 for shape in bottom), f"it needs four axes, not {shapes_text(bottom)}")
        param, shape = self.interp, bottom[0]
        cropped = [size + param.pad_beg + param.pad_end for size in shape[2:]]
        require(min(cropped) > 0, f"pad_beg and pad_end leave nothing of {shape_text(shape)}")
        size = self.size or tuple((size - 1) // param.shrink_factor * param.zoom_factor + 1 for size in cropped)
        if len(bottom) > 1:
            agrees = self.uses_second_bottom or size == bottom[1][2:]
            require(agrees, f"its fields give {shape_text(size)}, but the second bottom is {shape_text(bottom[1])}")
        return [shape[:2] + (bottom[1][2:] if len(bottom) > 1 else size)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        rows, columns = map(self.forward_taps, bottom[0].shape[2:], top[0].shape[2:])
        for y, x in self.by_planes(self.mutable_data(top[0]), self.data(bottom[0])):
            y[...] = self.weighted_sums(self.weighted_sums(x, 3, *columns), 2, *rows)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        rows, columns = map(self.backward_taps, bottom[0].shape[2:], top[0].shape[2:])
        for dy, dx in self.by_planes(self.diff(top[0]), self.mutable_diff(bottom[0])):
            dx[...] = self.weighted_sums(self.weighted_sums(dy, 2, *rows), 3, *columns)

    def weighted_sums(self, x: Array, axis: int, indices: Array, weights: Array) -> Array:
        """Along `axis`, result[i] = Σ weights[tap, i]·x[indices[tap, i]] over the taps."""
        # A tap without weight reads an appended zero, since 0 times a NaN or an infinity of x would be NaN.
        padded = self.xp.concatenate([x, self.xp.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)], axis)
        terms = padded.take(self.xp.where(weights > 0, indices, x.shape[axis]), axis)
        terms *= weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
        return terms.sum(axis)

    def forward_taps(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        before, after, fraction = self.neighbours(self.xp, inputs, outputs)
        return self.xp.stack([before, after]), self.xp.stack([1 - fraction, fraction])

    def backward_taps(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        """For each input along an axis: the consecutive outputs that read it, and its weight in each."""
        xp, source = self.xp, self.xp.arange(inputs)
        before, after, fraction = self.neighbours(xp, inputs, outputs)
        taps = min(int(np.bincount(np.concatenate(self.neighbours(np, inputs, outputs)[:2])).max()), outputs)
        readers = xp.minimum(xp.searchsorted(after, source), outputs - taps) + xp.arange(taps)[:, None]
        weights = (before[readers] == source) * (1 - fraction[readers]) + (after[readers] == source) * fraction[readers]
        return readers, weights

    def neighbours(self, xp: Any, inputs: int, outputs: int) -> tuple[Array, Array, Array]:
        """For each output along an axis: the inputs before and after it, and the weight of the one after."""
        start = -self.interp.pad_beg
        last = inputs - 1 - start + self.interp.pad_end
        positions = xp.arange(outputs, dtype=np.float32) * np.float32(last / max(outputs - 1, 1))
        before = xp.minimum(positions.astype(np.int64), last)
        return start + before, start + xp.minimum(before + 1, last), (positions - before).astype(self.dtype)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        def matrix(inputs: int, outputs: int) -> ops.SparseMatrix:
            before, after, fraction = self.neighbours(np, inputs, outputs)
            weights = np.append(1 - fraction, fraction)
            return ops.SparseMatrix(np.append(before, after), np.tile(np.arange(outputs), 2), weights)

        return ops.Resample(*map(matrix, bottom[0][2:], self.reshape(bottom)[0][2:]))

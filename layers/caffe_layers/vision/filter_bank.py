"""The three matrix products that convolution and deconvolution are both made of."""

import math
from collections.abc import Iterator

from caffe_core import Array, caffe_gemm
from caffe_layers.vision.patches import Patches

MAX_COLUMN_VALUES = 1 << 24  # Windows are unfolded in chunks of about this many values.

Chunk = tuple[slice, ...]


class FilterBank:
    """Filters of shape (outputs, inputs / groups, *kernel), which map x to y. The passes have cuDNN's names.

    x and y are (images, channels, *spatial). Matrix products run on (groups, channels · taps, positions).
    """

    def __init__(self, patches: Patches, weights: Array, groups: int) -> None:
        self.patches, self.xp, self.groups = patches, patches.xp, groups
        self.outputs, self.inputs = len(weights), weights.shape[1] * groups
        self.weights = self._grouped(weights, self.outputs)
        self.rank = len(patches.outputs)

    def forward(self, x: Array, y: Array) -> None:
        windows = self.patches.windows(self.patches.pad(x))
        for chunk in self._chunks(len(x)):
            columns, target = self._columns(windows, chunk), y[chunk].swapaxes(0, 1)
            product = self.xp.empty(target.shape, y.dtype)
            caffe_gemm(False, False, 1, self.weights, columns, 0, self._grouped(product, self.outputs))
            target[...] = product

    def backward_data(self, y: Array, x: Array) -> None:
        """Write to x the adjoint of `forward`, applied to y."""
        padded = self.patches.zeros(x)
        windows = self.patches.windows(padded)
        for chunk in self._chunks(len(x)):
            target = self._select(windows, chunk)
            columns = self.xp.empty(self._channels_first(target).shape, x.dtype)
            rows = self._grouped(columns, self.inputs * self.patches.taps)
            caffe_gemm(True, False, 1, self.weights, self._rows(y, chunk), 0, rows)
            self.patches.scatter(self.xp.moveaxis(columns, 0, self.rank + 1), target)
        x[...] = self.patches.unpad(padded)

    def backward_filter(self, x: Array, y: Array, gradient: Array) -> None:
        """Add to `gradient` the filters' gradient, where y is the output's diff."""
        windows = self.patches.windows(self.patches.pad(x))
        total = self._grouped(gradient, self.outputs)
        for chunk in self._chunks(len(x)):
            caffe_gemm(False, True, 1, self._rows(y, chunk), self._columns(windows, chunk), 1, total)

    def _chunks(self, images: int) -> Iterator[Chunk]:
        """Indices into y: ranges of images, or of one image's rows if an image is too large."""
        per_image = self.inputs * self.patches.taps * math.prod(self.patches.outputs)
        if per_image <= MAX_COLUMN_VALUES or not self.rank:
            step = max(MAX_COLUMN_VALUES // per_image, 1)
            yield from ((slice(start, start + step),) for start in range(0, images, step))
            return
        rows = self.patches.outputs[0]
        step = max(rows * MAX_COLUMN_VALUES // per_image, 1)
        for image in range(images):
            yield from ((slice(image, image + 1), slice(None), slice(row, row + step)) for row in range(0, rows, step))

    def _select(self, windows: Array, chunk: Chunk) -> Array:
        return windows[(slice(None),) * self.rank + chunk]

    def _channels_first(self, windows: Array) -> Array:
        return self.xp.moveaxis(windows, self.rank + 1, 0)

    def _columns(self, windows: Array, chunk: Chunk) -> Array:
        columns = self._channels_first(self._select(windows, chunk))
        return self._grouped(columns, self.inputs * self.patches.taps)

    def _rows(self, y: Array, chunk: Chunk) -> Array:
        return self._grouped(y[chunk].swapaxes(0, 1), self.outputs)

    def _grouped(self, array: Array, rows: int) -> Array:
        return self.xp.ascontiguousarray(array).reshape(self.groups, rows // self.groups, -1)

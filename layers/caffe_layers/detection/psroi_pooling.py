from collections.abc import Iterator, Sequence

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_layers.detection.regions import RegionPooling, rounded
from caffe_layers.layer import Case
from caffe_layers.registry import register
from caffe_prototxt.errors import require


@register
class PSROIPooling(RegionPooling):
    """R-FCN's position-sensitive pooling: each bin of each region averages channels of its own.

    A bin's sum is four entries of a table of running sums, in float64 since they nearly cancel.
    """

    cases = (Case("output_dim: 2 group_size: 3 spatial_scale: 0.25", [(2, 18, 13, 11), (6, 5)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.psroi_pooling_param
        self.grid, self.scale, self.outputs = (param.group_size,) * 2, param.spatial_scale, param.output_dim
        given = min(*self.grid, self.scale, self.outputs) > 0
        require(given, "output_dim, group_size and spatial_scale must be given and be above 0")

    def pooled_channels(self, channels: int) -> int:
        needed = self.outputs * self.grid[0] ** 2
        require(channels == needed, f"output_dim times group_size squared is {needed}, but it gets {channels} channels")
        return self.outputs

    def edges(self, first: Array, last: Array, bins: int) -> tuple[Array, Array]:
        start, end = rounded(first) * self.scale, (rounded(last) + 1) * self.scale
        cuts = np.arange(bins + 1, dtype=np.float32) * (np.maximum(end - start, 0.1) / bins) + start
        return np.floor(cuts[:, :-1]), np.ceil(cuts[:, 1:])

    def pool(self, x: Array, bottom: Sequence[Blob]) -> Array:
        table = self.table(x.shape)
        table[:, 1:, 1:] = self.by_bin(x)
        self.accumulate(table)
        rows = table.reshape(-1, self.outputs)
        means = sum(rows.take(places, axis=0) * weights for places, weights in self.corners(bottom))
        return self.xp.reshape(means, (-1, *self.grid, self.outputs)).transpose(0, 3, 1, 2)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        table, dy = self.table(bottom[0].shape), self.diff(top[0]).transpose(0, 2, 3, 1).reshape(-1, self.outputs)
        for places, weights in self.corners(bottom) if top[0].count else ():
            elements = places[:, None] * self.outputs + self.xp.arange(self.outputs)
            self.xp.add.at(table.reshape(-1), elements.ravel(), (dy * weights).ravel())
        self.accumulate(table)
        self.by_bin(self.mutable_diff(bottom[0]))[...] = table[:, :-1, :-1]

    def table(self, shape: Shape) -> Array:
        return self.xp.zeros((shape[0], shape[2] + 1, shape[3] + 1, self.grid[0] ** 2, self.outputs))

    def by_bin(self, array: Array) -> Array:
        """A view as (image, row, column, bin, output)."""
        return array.reshape(len(array), self.outputs, self.grid[0] ** 2, *array.shape[2:]).transpose(0, 3, 4, 2, 1)

    def accumulate(self, table: Array) -> None:
        """Running sums down and across. Adding whole lines is several times as fast as NumPy's cumsum."""
        for axis in (1, 2):
            if self.device.is_gpu:
                table[...] = table.cumsum(axis=axis)
                continue
            lines = table.swapaxes(0, axis)
            for index in range(1, len(lines)):
                lines[index] += lines[index - 1]

    def corners(self, bottom: Sequence[Blob]) -> Iterator[tuple[Array, Array]]:
        """For each of the four corners of every bin: its row among the table's outputs, and its weight in the mean."""
        (images, tops, bottoms, lefts, rights), (_, _, height, width) = self.bins(bottom), bottom[0].shape
        areas, own = (bottoms - tops) * (rights - lefts), np.arange(self.grid[0] ** 2).reshape(self.grid)
        shares = ((areas > 0) / np.maximum(areas, 1)).reshape(-1, 1)
        for row, column, sign in ((bottoms, rights, 1), (bottoms, lefts, -1), (tops, rights, -1), (tops, lefts, 1)):
            places = ((images * (height + 1) + row) * (width + 1) + column) * own.size + own
            yield self.xp.asarray(places.ravel()), self.xp.asarray(sign * shares)

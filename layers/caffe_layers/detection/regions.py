"""The base of layers that pool each of a list of regions into a grid of bins."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_copy, caffe_set, ops
from caffe_layers import shapes_text
from caffe_layers.indexing import Indexing
from caffe_prototxt.errors import require


def rounded(values: Array) -> Array:
    """As C rounds: halves go away from zero."""
    return np.trunc(values.astype(float) + np.copysign(0.5, values)).astype(np.float32)


class RegionPooling(Indexing):
    """The second bottom's rows are (image, left, top, right, bottom). `scale` converts them to feature map cells.

    Bin edges are computed in float32, as in the forks, since rounding decides which bin a cell falls in.
    """

    bottoms = (2, 2)
    graded_bottoms = 1
    waits = True
    index_name = "a region's image"
    averages: bool
    scale: float
    grid: Shape

    def pooled_channels(self, channels: int) -> int:
        return channels

    def edges(self, first: Array, last: Array, bins: int) -> tuple[Array, Array]:
        """Along one axis, where the bins start and end, for a column of regions from pixel `first` to `last`."""
        raise NotImplementedError

    def cells(self, array: Array, image: int, i: int, j: int) -> Array:
        """The planes of an image that bin (i, j) pools."""
        return array[image]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        features, regions = bottom
        fits = len(features) == 4 and math.prod(regions[1:]) == 5
        require(fits, f"it needs a feature map of four axes and regions of five values, not {shapes_text(bottom)}")
        return [(regions[0], self.pooled_channels(features[1]), *self.grid)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, y = self.data(bottom[0]), self.mutable_data(top[0])
        caffe_set(0, y)
        for result, (values,) in self.bins(bottom, y, x):
            result[...] = (values.mean if self.averages else values.max)(axis=(1, 2))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        caffe_set(0, self.mutable_diff(bottom[0]))
        for dy, (x, dx) in self.bins(bottom, self.diff(top[0]), self.data(bottom[0]), self.mutable_diff(bottom[0])):
            if self.averages:
                dx += dy[:, None, None] / x[0].size
            else:
                rows, columns = self.xp.divmod(x.reshape(len(x), -1).argmax(axis=1), x.shape[2])
                dx[self.xp.arange(len(x)), rows, columns] += dy

    def bins(self, bottom: Sequence[Blob], pooled: Array, *maps: Array) -> Iterator[tuple[Array, list[Array]]]:
        """For each bin that is not empty: its channels in `pooled`, and its part of each feature map."""
        count, _, height, width = bottom[0].shape
        images = self.indices(self.data(bottom[1]).reshape(-1, 5)[:, 0], count)[0].tolist()
        caffe_copy(self.data(bottom[1]), boxes := np.empty((len(images), 5), np.float32))
        _, *corners = boxes.T[:, :, None]
        rows, columns = (
            np.nan_to_num(np.stack(self.edges(first, last, bins), axis=2)).clip(0, size).astype(int).tolist()
            for first, last, bins, size in zip(corners[1::-1], corners[:1:-1], self.grid, (height, width), strict=True)
        )
        for region, i, j in np.ndindex(len(images), *self.grid):
            window = slice(None), slice(*rows[region][i]), slice(*columns[region][j])
            parts = [self.cells(array, images[region], i, j)[window] for array in maps]
            if parts[0].size:
                yield pooled[region, :, i, j], parts

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        positions_fit_float32 = math.prod(bottom[0][2:]) <= ops.Pool.MAX_AREA
        return ops.RoiPool(self.scale, self.averages, self.state[0]) if positions_fit_float32 else None

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        if index == 0:
            return None
        corners = np.sort(rng.random((bottom[1][0], 2, 2)), axis=1) * bottom[0][:1:-1] / self.scale
        return np.column_stack([rng.integers(bottom[0][0], size=len(corners)), corners.reshape(-1, 4)])

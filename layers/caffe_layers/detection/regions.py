"""The base of layers that pool each of a list of regions into a grid of bins."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import CPU, Array, Blob, Shape
from caffe_layers.layer import Layer, shapes_text
from caffe_prototxt.errors import require


def rounded(values: Array) -> Array:
    """As C rounds: halves go away from zero."""
    return np.trunc(values.astype(float) + np.copysign(0.5, values)).astype(np.float32)


class RegionPooling(Layer):
    """The second bottom's rows are (image, left, top, right, bottom). `scale` takes those pixels to the feature map's.

    Bins are laid out on the host and in float32, whose rounding decides their edges in the forks.
    """

    bottoms = (2, 2)
    graded_bottoms = 1
    on_host = True
    scale: float
    grid: Shape

    def pooled_channels(self, channels: int) -> int:
        return channels

    def edges(self, first: Array, last: Array, bins: int) -> tuple[Array, Array]:
        """Along one axis, where the bins start and end, for a column of regions from pixel `first` to `last`."""
        raise NotImplementedError

    def pool(self, x: Array, bottom: Sequence[Blob]) -> Array:
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        features, regions = bottom
        fits = len(features) == 4 and math.prod(regions[1:]) == 5
        require(fits, f"it needs a feature map of four axes and regions of five values, not {shapes_text(bottom)}")
        return [(regions[0], self.pooled_channels(features[1]), *self.grid)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        top[0].reshape(*self.reshape([blob.shape for blob in bottom])[0])
        if top[0].count:
            self.set_data(top[0], self.pool(self.data(bottom[0]), bottom))

    def bins(self, bottom: Sequence[Blob]) -> Sequence[Array]:
        """Each bin's image, top, bottom, left and right, as host arrays of (regions, *grid). Ends are exclusive."""
        count, _, height, width = bottom[0].shape
        images, *corners = bottom[1].view("data", CPU).reshape(-1, 5).astype(np.float32).T[:, :, None]
        outside = images[~((images >= 0) & (images < count))]
        require(not outside.size, f"a region is of image {outside.max(initial=-np.inf):g}, and the batch has {count}")
        rows, columns = (
            np.nan_to_num(self.edges(first, last, bins)).clip(0, size).astype(int)
            for first, last, bins, size in zip(corners[1::-1], corners[:1:-1], self.grid, (height, width), strict=True)
        )
        return np.broadcast_arrays(images.astype(int)[:, None], *rows[:, :, :, None], *columns[:, :, None])

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        if index == 0:
            return None
        corners = np.sort(rng.random((bottom[1][0], 2, 2)), axis=1) * bottom[0][:1:-1] / self.scale
        return np.column_stack([rng.integers(bottom[0][0], size=len(corners)), corners.reshape(-1, 4)])

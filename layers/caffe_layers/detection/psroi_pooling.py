from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.detection.regions import RegionPooling, rounded
from caffe_prototxt.errors import require


@register
class PSROIPooling(RegionPooling):
    """R-FCN's position-sensitive pooling: each bin of each region averages channels of its own."""

    averages = True
    cases = (Case("output_dim: 2 group_size: 3 spatial_scale: 0.25", [(2, 18, 13, 11), (6, 5)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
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

    def cells(self, array: Array, image: int, i: int, j: int) -> Array:
        return array[image, i * self.grid[1] + j :: self.grid[0] ** 2]

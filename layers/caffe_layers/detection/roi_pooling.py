from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.detection.regions import RegionPooling, rounded
from caffe_prototxt.errors import require


@register
class ROIPooling(RegionPooling):
    """The maximum of each bin of each region. A bin outside the feature map gives 0."""

    averages = False
    cases = (Case("pooled_h: 3 pooled_w: 2 spatial_scale: 0.25", [(2, 4, 13, 11), (6, 5)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        param = self.spec.roi_pooling_param
        self.grid, self.scale = (param.pooled_h, param.pooled_w), param.spatial_scale
        require(min(self.grid) > 0 and self.scale > 0, "pooled_h, pooled_w and spatial_scale must be above 0")

    def edges(self, first: Array, last: Array, bins: int) -> tuple[Array, Array]:
        start, end = rounded(first * self.scale), rounded(last * self.scale)
        cuts = np.arange(bins + 1, dtype=np.float32) * (np.maximum(end - start + 1, 1) / bins)
        return start + np.floor(cuts[:, :-1]), start + np.ceil(cuts[:, 1:])

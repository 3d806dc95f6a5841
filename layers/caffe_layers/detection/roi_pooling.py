from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_set
from caffe_layers.detection.regions import RegionPooling, rounded
from caffe_layers.layer import Case
from caffe_layers.registry import register
from caffe_prototxt.errors import require

_PIECE = 1 << 16  # elements that the CPU gathers at a time


@register
class ROIPooling(RegionPooling):
    """The maximum of each bin of each region. A bin outside the feature map gives 0."""

    cases = (Case("pooled_h: 3 pooled_w: 2 spatial_scale: 0.25", [(2, 4, 13, 11), (6, 5)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.roi_pooling_param
        self.grid, self.scale = (param.pooled_h, param.pooled_w), param.spatial_scale
        require(min(self.grid) > 0 and self.scale > 0, "pooled_h, pooled_w and spatial_scale must be above 0")

    def edges(self, first: Array, last: Array, bins: int) -> tuple[Array, Array]:
        start, end = rounded(first * self.scale), rounded(last * self.scale)
        cuts = np.arange(bins + 1, dtype=np.float32) * (np.maximum(end - start + 1, 1) / bins)
        return start + np.floor(cuts[:, :-1]), start + np.ceil(cuts[:, 1:])

    def pool(self, x: Array, bottom: Sequence[Blob]) -> Array:
        return self.maxima(self.pixels(x), bottom).reshape(bottom[1].shape[0], -1, x.shape[1]).swapaxes(1, 2)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        """Pooling the pixels' ranks instead of their values tells which pixel won: of equal ones, the first."""
        xp, dx = self.xp, self.mutable_diff(bottom[0])
        caffe_set(0, dx)
        if not top[0].count:
            return
        pixels = self.pixels(self.data(bottom[0]))
        count, channels = pixels.shape
        by_rank = xp.argsort(-pixels, axis=0, kind="stable")[::-1]  # the least first
        ranks = xp.argsort(by_rank, axis=0).astype(np.int32) + 1  # An empty bin gives 0.
        totals = xp.zeros((count + 1) * channels, self.dtype)
        winners = self.maxima(xp.ascontiguousarray(ranks), bottom).astype(np.int64) * channels + xp.arange(channels)
        xp.add.at(totals, winners.ravel(), self.pixels(self.diff(top[0])).ravel())
        gradient = xp.take_along_axis(totals.reshape(-1, channels), ranks, 0)
        self.set_diff(bottom[0], gradient.reshape(len(dx), -1, channels).swapaxes(1, 2))

    def pixels(self, array: Array) -> Array:
        return self.xp.ascontiguousarray(array.transpose(0, 2, 3, 1)).reshape(-1, array.shape[1])

    def maxima(self, pixels: Array, bottom: Sequence[Blob]) -> Array:
        """A row for each bin. Four boxes whose sides are powers of two cover it, and a table has all such boxes."""
        xp, (_, _, height, width) = self.xp, bottom[0].shape
        images, tops, bottoms, lefts, rights = (each.ravel() for each in self.bins(bottom))
        tall, wide = (np.frexp(np.maximum(sizes, 0))[1] - 1 for sizes in (bottoms - tops, rights - lefts))
        result = xp.zeros((len(images), pixels.shape[1]), pixels.dtype)
        piece = len(images) if self.device.is_gpu else _PIECE // pixels.shape[1] + 1
        for down in range(tall.max() + 1):
            table = pixels = self.doubled(pixels, width * (2**down // 2))
            for across in range(wide[tall == down].max(initial=-1) + 1):
                table = self.doubled(table, 2**across // 2)
                own = np.flatnonzero((tall == down) & (wide == across))
                rows = [(images[own] * height + row) * width for row in (tops[own], bottoms[own] - 2**down)]
                corners = [row + column for row in rows for column in (lefts[own], rights[own] - 2**across)]
                places = xp.asarray(np.stack([own, *corners]))
                for start in range(0, len(own), piece):
                    part = places[:, start : start + piece]
                    result[part[0]] = table.take(part[1:], axis=0).max(axis=0)
        return result

    def doubled(self, table: Array, shift: int) -> Array:
        return self.xp.maximum(table[:-shift], table[shift:]) if shift else table

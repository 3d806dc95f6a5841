import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_set, ops
from caffe_layers import Case, register, require_same_shapes
from caffe_layers.indexing import Indexing
from caffe_layers.vision.geometry import require_four_axes
from caffe_prototxt.errors import require


@register
class Upsample(Indexing):
    """Repeats each pixel `scale` times on both axes. With a MAX pooling's positions as a second bottom, it unpools.

    The first is MobileNet-YOLO's layer, and the second SegNet's, which leaves zeros between the values.
    """

    bottoms = (1, 2)
    graded_bottoms = 1
    index_name = "position"
    cases = (
        Case("scale: 3"),
        Case("pad_out_w: true", [(2, 3, 4, 3), (2, 3, 4, 3)]),
        Case("upsample_h: 7 upsample_w: 9", [(2, 3, 4, 3), (2, 3, 4, 3)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param, self.unpools = self.spec.upsample_param, len(bottom) > 1
        given = {field.name for field, _ in param.ListFields()}
        for stem in ("scale", "upsample"):
            require((f"{stem}_h" in given) == (f"{stem}_w" in given), f"give both {stem}_h and {stem}_w, or neither")
        require(not given >= {"scale", "scale_h"}, "give scale or scale_h and scale_w, not both")
        scale = param.scale if "scale" in given else 1 + self.unpools
        self.scales = (param.scale_h, param.scale_w) if "scale_h" in given else (scale, scale)
        self.size = (param.upsample_h, param.upsample_w) if "upsample_h" in given else None
        require(min(self.size or self.scales) > 0, "scales and sizes must be at least 1")
        if self.unpools:
            super().setup(bottom)
        else:
            complaint = "upsample_h, upsample_w and pad_out need a pooling's positions as a second bottom"
            require(not (self.size or param.pad_out_h or param.pad_out_w), complaint)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_same_shapes(bottom)
        param, shape = self.spec.upsample_param, bottom[0]
        require_four_axes(shape)
        scaled = shape[2] * self.scales[0] - param.pad_out_h, shape[3] * self.scales[1] - param.pad_out_w
        return [shape[:2] + (self.size or scaled)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, y = self.data(bottom[0]), self.mutable_data(top[0])
        if self.unpools:
            caffe_set(0, y)
            y.reshape(-1)[self.flat_indices(bottom[1], y)] = x.reshape(-1)
        else:
            self.copies(x, y)[...] = x[:, :, :, None, :, None]

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        dy = self.diff(top[0])
        if self.unpools:
            self.set_diff(bottom[0], dy.reshape(-1).take(self.flat_indices(bottom[1], dy)))
        else:
            self.set_diff(bottom[0], self.copies(self.data(bottom[0]), dy).sum(axis=(3, 5)))

    def copies(self, x: Array, y: Array) -> Array:
        """y as (images, channels, x's rows, copies of a row, x's columns, copies of a column)."""
        return y.reshape(*x.shape[:3], self.scales[0], x.shape[3], self.scales[1])

    def flat_indices(self, positions: Blob, y: Array) -> Array:
        planes, area = math.prod(y.shape[:2]), math.prod(y.shape[2:])
        within_plane = self.indices(self.data(positions).reshape(planes, -1), area)[0]
        return (within_plane + self.xp.arange(planes)[:, None] * area).ravel()

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        repeats = (np.arange(size).repeat(scale) for size, scale in zip(bottom[0][2:], self.scales, strict=True))
        return ops.MaxUnpool(self.state[0]) if self.unpools else ops.Resample(*map(ops.SparseMatrix.copying, repeats))

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        if index == 0:
            return None
        count, area = math.prod(bottom[0][2:]), math.prod(self.reshape(bottom)[0][2:])
        spacing = max(area // count, 1)  # As with a real pooling, no two positions are the same.
        return (np.arange(count) * spacing + rng.integers(spacing, size=(*bottom[0][:2], count))) % area

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.activation.relu import ReLU


@register
class ReLU6(ReLU):
    """ReLU, clamped to 6 at most."""

    cases = (Case(), Case("negative_slope: 0.1"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        negative_slope = self.spec.relu6_param.negative_slope or self.spec.relu_param.negative_slope
        self.negative_slope = self.dtype.type(negative_slope)

    def value(self, x: Array) -> Array:
        return self.xp.minimum(super().value(x), 6) if self.negative_slope else x.clip(0, 6)

    def slope(self, x: Array, y: Array) -> Array:
        return super().slope(x, y) * (y < 6)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.normal(2, 4, bottom[0])

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Activation(float(self.negative_slope), ceiling=6) if 0 <= self.negative_slope < 1 else None

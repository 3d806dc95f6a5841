from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Activation, Op
from caffe_layers.activation.relu import ReLU
from caffe_layers.layer import Case
from caffe_layers.registry import register


@register
class ReLU6(ReLU):
    """ReLU, held to 6 at most."""

    cases = (Case(), Case("negative_slope: 0.1"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.leak = self.dtype.type(self.spec.relu6_param.negative_slope or self.spec.relu_param.negative_slope)

    def value(self, x: Array) -> Array:
        return self.xp.minimum(super().value(x), 6) if self.leak else x.clip(0, 6)

    def slope(self, x: Array, y: Array) -> Array:
        return super().slope(x, y) * (y < 6)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.normal(2, 4, bottom[0])

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Activation(float(self.leak), ceiling=6) if 0 <= self.leak < 1 else None

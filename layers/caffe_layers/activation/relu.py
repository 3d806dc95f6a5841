from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.activation.neuron import Neuron


@register
class ReLU(Neuron):
    """x where it is positive, and negative_slope·x elsewhere."""

    cases: ClassVar[Sequence[Case]] = (Case(), Case("negative_slope: 0.1"), Case("negative_slope: -0.5"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.negative_slope = self.dtype.type(self.spec.relu_param.negative_slope)

    def value(self, x: Array) -> Array:
        return np.where(x < 0, self.negative_slope * x, x) if self.negative_slope else np.maximum(x, 0)

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, self.negative_slope)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Activation(float(self.negative_slope)) if self.negative_slope >= 0 else None

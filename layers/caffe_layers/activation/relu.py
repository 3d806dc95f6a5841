from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Activation, Op
from caffe_layers.activation.neuron import Neuron
from caffe_layers.layer import Case
from caffe_layers.registry import register


@register
class ReLU(Neuron):
    """x where it is positive, and negative_slope·x elsewhere."""

    cases: ClassVar[Sequence[Case]] = (Case(), Case("negative_slope: 0.1"), Case("negative_slope: -0.5"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.leak = self.dtype.type(self.spec.relu_param.negative_slope)

    def value(self, x: Array) -> Array:
        return np.where(x < 0, self.leak * x, x) if self.leak else np.maximum(x, 0)

    def slope(self, x: Array, y: Array) -> Array:
        return np.where(x > 0, 1, self.leak)

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Activation(float(self.leak)) if self.leak >= 0 else None

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.activation.neuron import Neuron
from caffe_prototxt.errors import require


@register
class Clip(Neuron):
    """x, clamped between `min` and `max`."""

    cases = (Case("min: -0.5 max: 1"), Case("min: 0 max: 1", phase="TEST"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.clip_param
        require(param.HasField("min") and param.HasField("max"), "it needs both min and max")
        require(param.min <= param.max, f"min, {param.min:g}, is above max, {param.max:g}")
        self.low, self.high = param.min, param.max
        self.is_activation = self.low == 0 < self.high
        self.op_runs_backward = not self.is_activation  # Clip passes a gradient at its bounds; Activation does not.

    def value(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.low), self.high)

    def slope(self, x: Array, y: Array) -> Array:
        return x == y

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Activation(ceiling=self.high) if self.is_activation else self.formula()

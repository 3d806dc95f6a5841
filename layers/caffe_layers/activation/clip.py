from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Activation, Op
from caffe_layers.activation.neuron import Neuron
from caffe_layers.layer import Case
from caffe_layers.registry import register
from caffe_prototxt.errors import require


@register
class Clip(Neuron):
    """x, held between `min` and `max`."""

    cases = (Case("min: -0.5 max: 1"), Case("min: 0 max: 1", phase="TEST"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.clip_param
        require(param.HasField("min") and param.HasField("max"), "it needs both min and max")
        require(param.min <= param.max, f"min, {param.min:g}, is above max, {param.max:g}")
        self.low, self.high = param.min, param.max
        self.is_activation = self.low == 0 < self.high
        self.op_runs_backward = not self.is_activation  # Clip passes a gradient at the bounds, and that op does not.

    def value(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.low), self.high)

    def slope(self, x: Array, y: Array) -> Array:
        return x == y

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Activation(ceiling=self.high) if self.is_activation else self.formula()

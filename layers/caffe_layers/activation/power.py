from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.activation.scale_shift import ScaleShiftNeuron


@register
class Power(ScaleShiftNeuron):
    """(shift + scale·x)^power"""

    cases = (
        Case("scale: -2 shift: 0.5"),
        Case("power: 3 scale: 0.5"),
        Case("power: -0.7 shift: 1"),
        Case("power: 0.5"),
        Case("power: -2"),
        Case("power: 0"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.read_scale_and_shift(self.spec.power_param)
        self.power = self.spec.power_param.power
        self.is_formula = 0 < abs(self.power) <= ops.Formula.HIGHEST_POWER
        self.needs_positive = self.power < 0 or not self.power.is_integer()

    def value(self, x: Array) -> Array:
        return self.base(x) ** self.power

    def slope(self, x: Array, y: Array) -> Array:
        factor = self.power * self.scale
        return factor if self.power == 1 or factor == 0 else factor * self.base(x) ** (self.power - 1)

    def base(self, x: Array) -> Array:
        """shift + scale·x, or NaN if that is negative and the power fractional. `pow` would accept −inf."""
        inner = self.inner(x)
        return inner if self.power.is_integer() else np.where(inner < 0, np.nan, inner)

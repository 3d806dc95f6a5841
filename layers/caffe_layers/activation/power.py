from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Formula
from caffe_layers.activation.shifted import Shifted
from caffe_layers.layer import Case
from caffe_layers.registry import register


@register
class Power(Shifted):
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
        self.read_shift(self.spec.power_param)
        self.power = self.spec.power_param.power
        self.is_formula = 0 < abs(self.power) <= Formula.HIGHEST_POWER
        self.needs_positive = self.power < 0 or not self.power.is_integer()

    def value(self, x: Array) -> Array:
        return self.base(x) ** self.power

    def slope(self, x: Array, y: Array) -> Array:
        factor = self.power * self.scale
        return factor if self.power == 1 or factor == 0 else factor * self.base(x) ** (self.power - 1)

    def base(self, x: Array) -> Array:
        """A negative number has no fractional power, though `pow` gives one for −inf."""
        inner = self.inner(x)
        return inner if self.power.is_integer() else np.where(inner < 0, np.nan, inner)

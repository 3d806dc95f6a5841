from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.activation.scale_shift import ScaleShiftNeuron, natural_log_of_base


@register
class Exp(ScaleShiftNeuron):
    """base^(shift + scale·x), where a base of −1 means e."""

    cases = (Case(), Case("base: 2 scale: 0.5 shift: -1"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.read_scale_and_shift(self.spec.exp_param)
        log_base = natural_log_of_base(self.spec.exp_param.base)
        self.scale, self.shift = self.scale * log_base, self.shift * log_base

    def value(self, x: Array) -> Array:
        return np.exp(self.inner(x))

    def slope(self, x: Array, y: Array) -> Array:
        return self.scale * y

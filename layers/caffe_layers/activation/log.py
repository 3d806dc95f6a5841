from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.activation.scale_shift import ScaleShiftNeuron, natural_log_of_base


@register
class Log(ScaleShiftNeuron):
    """The logarithm of shift + scale·x to `base`, where −1 means e."""

    needs_positive = True
    cases = (Case(), Case("base: 10 scale: -0.5 shift: 3"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.read_scale_and_shift(self.spec.log_param)
        self.factor = 1 / natural_log_of_base(self.spec.log_param.base)

    def value(self, x: Array) -> Array:
        return np.log(self.inner(x)) * self.factor

    def slope(self, x: Array, y: Array) -> Array:
        return self.factor * self.scale / self.inner(x)

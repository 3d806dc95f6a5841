from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers.activation.shifted import Shifted, natural_log_of_base
from caffe_layers.layer import Case
from caffe_layers.registry import register


@register
class Exp(Shifted):
    """base^(shift + scale·x), where a base of −1 means e."""

    cases = (Case(), Case("base: 2 scale: 0.5 shift: -1"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.read_shift(self.spec.exp_param)
        log_base = natural_log_of_base(self.spec.exp_param.base)
        self.scale, self.shift = self.scale * log_base, self.shift * log_base

    def value(self, x: Array) -> Array:
        return np.exp(self.inner(x))

    def slope(self, x: Array, y: Array) -> Array:
        return self.scale * y

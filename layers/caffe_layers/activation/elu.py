from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.activation.neuron import Neuron


@register
class ELU(Neuron):
    """x where it is positive, and alpha·(exp(x) − 1) elsewhere. NVCaffe's `lambda` multiplies the result."""

    cases = (Case("alpha: 0.7"), Case("alpha: 1.67 lambda: 1.05"))

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.alpha, self.gain = self.spec.elu_param.alpha, getattr(self.spec.elu_param, "lambda")

    def value(self, x: Array) -> Array:
        return self.gain * (np.maximum(x, 0) + self.alpha * (np.exp(np.minimum(x, 0)) - 1))

    def slope(self, x: Array, y: Array) -> Array:
        return (x > 0) * self.dtype.type(self.gain) + (x <= 0) * (y + self.gain * self.alpha)

import numpy as np

from caffe_core import Array
from caffe_layers.activation.neuron import Neuron
from caffe_layers.registry import register


@register
class TanH(Neuron):
    """The hyperbolic tangent."""

    is_formula = True

    def value(self, x: Array) -> Array:
        return np.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y

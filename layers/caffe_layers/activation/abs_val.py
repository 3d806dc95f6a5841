import numpy as np

from caffe_core import Array
from caffe_layers.activation.neuron import Neuron
from caffe_layers.registry import register


@register
class AbsVal(Neuron):
    """The absolute value."""

    is_formula = True

    def value(self, x: Array) -> Array:
        return abs(x)

    def slope(self, x: Array, y: Array) -> Array:
        return np.sign(x)

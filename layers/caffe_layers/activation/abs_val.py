import numpy as np

from caffe_core import Array
from caffe_layers import register
from caffe_layers.activation.neuron import Neuron


@register
class AbsVal(Neuron):
    """The absolute value."""

    def value(self, x: Array) -> Array:
        return abs(x)

    def slope(self, x: Array, y: Array) -> Array:
        return np.sign(x)

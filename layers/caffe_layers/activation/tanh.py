import numpy as np

from caffe_core import Array
from caffe_layers import register
from caffe_layers.activation.neuron import Neuron


@register
class TanH(Neuron):
    """The hyperbolic tangent."""

    def value(self, x: Array) -> Array:
        return np.tanh(x)

    def slope(self, x: Array, y: Array) -> Array:
        return 1 - y * y

import numpy as np

from caffe_core import Array
from caffe_layers import register
from caffe_layers.activation.neuron import Neuron
from caffe_layers.activation.sigmoid import sigmoid


@register
class BNLL(Neuron):
    """log(1 + exp(x))"""

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))

    def slope(self, x: Array, y: Array) -> Array:
        return sigmoid(x)

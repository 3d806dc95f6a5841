import numpy as np

from caffe_core import Array
from caffe_layers import register
from caffe_layers.activation.neuron import Neuron


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@register
class Sigmoid(Neuron):
    """1 / (1 + exp(−x))"""

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)

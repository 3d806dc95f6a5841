import numpy as np

from caffe_core import Array
from caffe_layers.activation.neuron import Neuron
from caffe_layers.registry import register


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@register
class Sigmoid(Neuron):
    """1 / (1 + exp(−x))"""

    is_formula = True

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)

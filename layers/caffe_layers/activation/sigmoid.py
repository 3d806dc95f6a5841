from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Logistic, Op
from caffe_layers.activation.neuron import Neuron
from caffe_layers.registry import register


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@register
class Sigmoid(Neuron):
    """1 / (1 + exp(−x))"""

    def value(self, x: Array) -> Array:
        return sigmoid(x)

    def slope(self, x: Array, y: Array) -> Array:
        return y * (1 - y)

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        return Logistic()

import numpy as np

from caffe_core import Array
from caffe_layers.activation.neuron import Neuron
from caffe_layers.layer import Case
from caffe_layers.registry import register


@register
class ELU(Neuron):
    """x where it is positive, and alpha·(exp(x) − 1) elsewhere."""

    cases = (Case("alpha: 0.7"),)

    def value(self, x: Array) -> Array:
        return np.maximum(x, 0) + self.spec.elu_param.alpha * (np.exp(np.minimum(x, 0)) - 1)

    def slope(self, x: Array, y: Array) -> Array:
        return (x > 0) + (y + self.spec.elu_param.alpha) * (x <= 0)

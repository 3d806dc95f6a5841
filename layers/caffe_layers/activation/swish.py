from caffe_core import Array
from caffe_layers import Case, register
from caffe_layers.activation.neuron import Neuron
from caffe_layers.activation.sigmoid import sigmoid


@register
class Swish(Neuron):
    """x·sigmoid(beta·x)"""

    cases = (Case("beta: 1.5"),)

    def value(self, x: Array) -> Array:
        return x * sigmoid(self.spec.swish_param.beta * x)

    def slope(self, x: Array, y: Array) -> Array:
        beta = self.spec.swish_param.beta
        gate = sigmoid(beta * x)
        return gate + beta * y * (1 - gate)

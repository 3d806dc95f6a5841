from caffe_core import Array
from caffe_layers.activation.neuron import Neuron
from caffe_layers.layer import Case
from caffe_layers.registry import register


@register
class Threshold(Neuron):
    """1 where x is above `threshold`, and 0 elsewhere."""

    graded_bottoms = 0
    is_formula = True
    cases = (Case("threshold: 0.3"),)

    def value(self, x: Array) -> Array:
        return x > self.spec.threshold_param.threshold

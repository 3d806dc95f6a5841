from caffe_core import Array
from caffe_layers import Case, register
from caffe_layers.activation.neuron import Neuron


@register
class Threshold(Neuron):
    """1 where x is above `threshold`, and 0 elsewhere."""

    graded_bottoms = 0
    cases = (Case("threshold: 0.3"),)

    def value(self, x: Array) -> Array:
        return x > self.spec.threshold_param.threshold

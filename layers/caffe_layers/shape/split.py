from collections.abc import Sequence

from caffe_core import Shape
from caffe_layers import MANY, Case, register
from caffe_layers.shape.aliasing import Aliasing


@register
class Split(Aliasing):
    """Copies the bottom to every top, and sums their gradients."""

    tops = (1, MANY)
    shared_parts = ("data",)
    cases = (Case(tops=3), Case(tops=6))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0]] * len(self.spec.top)

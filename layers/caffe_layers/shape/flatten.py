import math
from collections.abc import Sequence

from caffe_core import Shape
from caffe_core.blob import canonical_axis
from caffe_layers import Case, register
from caffe_layers.shape.aliasing import Aliasing
from caffe_prototxt.errors import require


@register
class Flatten(Aliasing):
    """Merges the axes from `axis` to `end_axis` into one."""

    cases = (Case(), Case("axis: 0 end_axis: -2"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, param = bottom[0], self.spec.flatten_param
        start, end = canonical_axis(param.axis, shape), canonical_axis(param.end_axis, shape) + 1
        require(start <= end, f"end_axis {param.end_axis} comes before axis {param.axis}")
        return [(*shape[:start], math.prod(shape[start:end]), *shape[end:])]

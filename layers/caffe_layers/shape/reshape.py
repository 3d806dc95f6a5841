import math
from collections.abc import Sequence

from caffe_core import Shape
from caffe_layers import Case, register
from caffe_layers.shape.aliasing import Aliasing
from caffe_prototxt.errors import require, shape_text


@register
class Reshape(Aliasing):
    """Gives `num_axes` axes from `axis` on a new shape, in which 0 keeps a size and −1 takes what is left."""

    cases = (Case("shape { dim: [0, -1, 2] }"), Case("shape { dim: [2, 2] } axis: 2 num_axes: 1"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, param = bottom[0], self.spec.reshape_param
        start = param.axis if param.axis >= 0 else len(shape) + param.axis + 1
        end = len(shape) if param.num_axes == -1 else start + param.num_axes
        complaint = f"cannot reshape {shape_text(shape)} to {list(param.shape.dim)}"
        require(0 <= start <= end <= len(shape), f"{complaint} with axis {param.axis} and num_axes {param.num_axes}")
        require(0 not in param.shape.dim[len(shape) - start :], f"{complaint}: a 0 has no size to keep")
        dims = [dim or shape[axis] for axis, dim in enumerate(param.shape.dim, start)]
        require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, f"{complaint}: only one size may be -1")
        inferred = math.prod(shape[start:end]) // (abs(math.prod(dims)) or 1)
        result = (*shape[:start], *(inferred if dim == -1 else dim for dim in dims), *shape[end:])
        require(math.prod(result) == math.prod(shape), f"{complaint}: the number of elements would change")
        return [result]

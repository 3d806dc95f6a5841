import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Blob, Shape, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, Layer, around_axis, register
from caffe_prototxt.errors import require


@register
class ArgMax(Layer):
    """The indices of the `top_k` largest values, of each image or along `axis`. A tie goes to the higher index."""

    graded_bottoms = 0
    cases = (Case(), Case("top_k: 3 out_max_val: true"), Case("axis: 1 top_k: 2"), Case("axis: -1 out_max_val: true"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, param = bottom[0], self.spec.argmax_param
        size = self.outer_length_inner(shape)[1]
        require(1 <= param.top_k <= size, f"top_k must be from 1 to {size}, not {param.top_k}")
        if param.HasField("axis"):
            axis = canonical_axis(param.axis, shape)
            return [(*shape[:axis], param.top_k, *shape[axis + 1 :])]
        return [(shape[0], 1 + param.out_max_val, param.top_k, *[1] * (len(shape) - 3))]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        xp, param = self.xp, self.spec.argmax_param
        x = self.data(bottom[0]).reshape(self.outer_length_inner(bottom[0].shape))
        # Reversed, because argmax prefers the lower index; and clamped, so that −inf can mark a value as taken.
        remaining = xp.empty((len(x), x.shape[2], x.shape[1]), self.dtype)
        xp.maximum(x[:, ::-1].swapaxes(1, 2), np.finfo(self.dtype).min, out=remaining)
        remaining = remaining.reshape(-1, x.shape[1])
        indices, values = [], []
        for _ in range(param.top_k):
            best = remaining.argmax(axis=1)
            remaining[xp.arange(len(remaining)), best] = -math.inf
            indices.append((x.shape[1] - 1 - best).reshape(len(x), 1, -1))
            values.append(xp.take_along_axis(x, indices[-1], axis=1))
        wanted = indices if not param.out_max_val else values if param.HasField("axis") else indices + values
        self.set_data(top[0], xp.concatenate(wanted, axis=1))

    def outer_length_inner(self, shape: Shape) -> tuple[int, int, int]:
        param = self.spec.argmax_param
        axis = canonical_axis(param.axis, shape)
        return around_axis(shape, axis) if param.HasField("axis") else (shape[0], math.prod(shape[1:]), 1)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        param = self.spec.argmax_param
        _, length, inner = self.outer_length_inner(bottom[0])
        if inner > 1 and canonical_axis(param.axis, bottom[0]) != 1:
            return None
        gives_indices = not (param.out_max_val and param.HasField("axis"))
        return ops.TopK(length, param.top_k, gives_indices, param.out_max_val, over_channels=inner > 1)

import math
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape
from caffe_core.blob import canonical_axis
from caffe_layers import Case, Layer, register
from caffe_prototxt.errors import require


@register
class Tile(Layer):
    """Repeats the bottom `tiles` times along one axis."""

    cases = (Case("tiles: 3"), Case("axis: 0 tiles: 2"), Case("axis: 2 tiles: 4"))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, param = bottom[0], self.spec.tile_param
        require(param.tiles > 0, "tiles must be given and be at least 1")
        axis = canonical_axis(param.axis, shape)
        return [(*shape[:axis], shape[axis] * param.tiles, *shape[axis + 1 :])]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.copies(self.mutable_data(top[0]), self.spec.tile_param.tiles)[...] = self.copies(self.data(bottom[0]), 1)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        dx = self.copies(self.mutable_diff(bottom[0]), 1)
        self.copies(self.diff(top[0]), self.spec.tile_param.tiles).sum(axis=1, keepdims=True, out=dx)

    def copies(self, array: Array, count: int) -> Array:
        return array.reshape(math.prod(array.shape[: self.spec.tile_param.axis]), count, -1)

from collections.abc import Sequence
from typing import TypeVar

from caffe_core import Blob, Shape
from caffe_layers import MANY, Case, Layer, register
from caffe_prototxt.errors import require
from caffe_prototxt.schema import LayerParameter

T = TypeVar("T")


def for_each_top(items: Sequence[T], tops: int, name: str) -> list[T]:
    require(items, f"{name} is missing")
    require(len(items) in (1, tops), f"give {name} once or for each of {tops} tops, not {len(items)} times")
    return list(items) * (tops // len(items))


@register
class Input(Layer):
    """Blobs that the user fills."""

    bottoms, tops = (0, 0), (1, MANY)
    cases = (Case("shape { dim: 2 dim: 3 }", []),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shapes = [tuple(shape.dim) for shape in self.spec.input_param.shape]
        return for_each_top(shapes, len(self.spec.top), "the shape")

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """The tops already hold what the user wrote."""

    def likely_shapes(self) -> list[Shape | None]:
        return [*self.reshape([])] if self.spec.input_param.shape else super().likely_shapes()

    @classmethod
    def set_batch_size(cls, spec: LayerParameter, size: int) -> None:
        for shape in spec.input_param.shape:
            if shape.dim:
                shape.dim[0] = size

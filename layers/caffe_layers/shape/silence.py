from collections.abc import Sequence

from caffe_core import Blob, Shape
from caffe_layers import MANY, Layer, register


@register
class Silence(Layer):
    """Consumes its bottoms, so that they are not among the net's outputs."""

    bottoms, tops = (1, MANY), (0, 0)
    graded_bottoms = 0

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return []

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """There is nothing to compute."""

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self

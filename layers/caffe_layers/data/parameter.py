from collections.abc import Sequence

from caffe_core import Blob, Shape
from caffe_layers import Case, Layer, register
from caffe_prototxt.schema import FillerParameter


@register
class Parameter(Layer):
    """A learned blob, as a top."""

    bottoms = (0, 0)
    cases = (Case("shape { dim: 2 dim: 3 }", []),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.add_param(tuple(self.spec.parameter_param.shape.dim), FillerParameter())

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [self.blobs[0].shape]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.set_data(top[0], self.data(self.blobs[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        self.add_diff(self.blobs[0], self.diff(top[0]))

import itertools
import math
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, caffe_scale
from caffe_layers.layer import Case, Layer, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import require


@register
class EuclideanLoss(Layer):
    """Σ(a − b)² / 2N, where N is the batch size."""

    bottoms = (2, 2)
    is_loss = True
    cases = (Case("", [(4, 3, 2), (4, 6)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = bottom[0] and len({(shape[:1], math.prod(shape)) for shape in bottom}) == 1
        require(fits, f"the bottoms must have one batch size and as many elements, but are {shapes_text(bottom)}")
        return [()]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        error = self.error(bottom)
        error *= error
        self.set_data(top[0], error.sum() / (2 * bottom[0].shape[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        error, weight = self.error(bottom), self.diff(top[0]) / bottom[0].shape[0]
        for blob, sign in itertools.compress(zip(bottom, (1, -1), strict=True), propagate_down):
            caffe_scale(sign * weight, error, self.mutable_diff(blob).reshape(-1))

    def error(self, bottom: Sequence[Blob]) -> Array:
        return self.data(bottom[0]).ravel() - self.data(bottom[1]).ravel()

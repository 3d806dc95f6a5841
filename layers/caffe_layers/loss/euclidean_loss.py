import itertools
from collections.abc import Sequence

from caffe_core import Blob, Shape, caffe_scale
from caffe_core.math import row_dots
from caffe_layers.layer import Case, Layer, require_like_batches
from caffe_layers.registry import register


@register
class EuclideanLoss(Layer):
    """Σ(a − b)² / 2N, where N is the batch size."""

    bottoms = (2, 2)
    is_loss = True
    cases = (Case("", [(4, 3, 2), (4, 6)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_like_batches(bottom)
        return [()]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        errors = (a - b for a, b in self.in_pieces(*map(self.data, bottom)))
        self.set_data(top[0], sum(row_dots(error, error) for error in errors) / (2 * bottom[0].shape[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        weight = self.diff(top[0]) / bottom[0].shape[0]
        weights = list(itertools.compress((weight, -weight), propagate_down))
        diffs = map(self.mutable_diff, itertools.compress(bottom, propagate_down))
        for a, b, *gradients in self.in_pieces(*map(self.data, bottom), *diffs):
            error = a - b
            for signed, gradient in zip(weights, gradients, strict=True):
                caffe_scale(signed, error, gradient)

import math
from collections.abc import Sequence

from caffe_core import Array, Blob, caffe_mul
from caffe_core.math import row_dots
from caffe_layers.layer import Case
from caffe_layers.loss.classification import ImageClassification
from caffe_layers.registry import register


@register
class HingeLoss(ImageClassification):
    """One against all: Σ max(0, 1 ∓ x), or its square with `norm: L2`, divided by the batch size."""

    is_loss = True
    cases = (Case("", [(6, 5), (6,)]), Case("norm: L2", [(6, 2, 3), (6, 1)]))

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        shortfalls, _ = self.shortfalls(bottom)
        total = row_dots(shortfalls, shortfalls) if self.squared() else shortfalls.sum()
        self.set_data(top[0], total / bottom[0].shape[0])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        (shortfalls, own), dx = self.shortfalls(bottom), self.mutable_diff(bottom[0]).reshape(-1)
        weight = self.diff(top[0]) / len(own)
        caffe_mul(*((shortfalls, 2 * weight) if self.squared() else (shortfalls > 0, weight)), dx)
        dx[own] *= -1

    def shortfalls(self, bottom: Sequence[Blob]) -> tuple[Array, Array]:
        """How far each score is from its margin, and the places of the labels' own, which count the other way."""
        scores = self.scores(bottom)
        own, shortfalls = self.places(self.labels(bottom)[0], scores.shape[1]).ravel(), 1 + scores.ravel()
        shortfalls[own] = 1 - scores.take(own)
        return shortfalls.clip(0, math.inf, out=shortfalls), own

    def squared(self) -> bool:
        return self.spec.hinge_loss_param.norm == self.spec.hinge_loss_param.L2

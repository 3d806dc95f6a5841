import math
from collections.abc import Sequence

from caffe_core import Array, Blob, caffe_mul
from caffe_core.math import row_dots
from caffe_layers import Case, register
from caffe_layers.loss.classification import ImageClassification


@register
class HingeLoss(ImageClassification):
    """One against all: Σ max(0, 1 ∓ x), or its square with `norm: L2`, divided by the batch size."""

    is_loss = True
    cases = (Case("", [(6, 5), (6,)]), Case("norm: L2", [(6, 2, 3), (6, 1)]))

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        hinges, _ = self.hinges(bottom)
        total = row_dots(hinges, hinges) if self.squared() else hinges.sum()
        self.set_data(top[0], total / bottom[0].shape[0])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        hinges, targets = self.hinges(bottom)
        dx = self.mutable_diff(bottom[0]).reshape(-1)
        weight = self.diff(top[0]) / len(targets)
        caffe_mul(*((hinges, 2 * weight) if self.squared() else (hinges > 0, weight)), dx)
        dx[targets] *= -1

    def hinges(self, bottom: Sequence[Blob]) -> tuple[Array, Array]:
        """max(0, 1 + x), or max(0, 1 − x) for a label's class, flattened; and the indices of those classes."""
        scores = self.scores(bottom)
        targets = self.label_indices(self.labels(bottom)[0], scores.shape[1]).ravel()
        hinges = 1 + scores.ravel()
        hinges[targets] = 1 - scores.take(targets)
        return hinges.clip(0, math.inf, out=hinges), targets

    def squared(self) -> bool:
        return self.spec.hinge_loss_param.norm == self.spec.hinge_loss_param.L2

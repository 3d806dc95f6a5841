from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob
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
        self.set_data(top[0], (shortfalls * shortfalls if self.squared() else shortfalls).sum() / len(shortfalls))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        shortfalls, signs = self.shortfalls(bottom)
        slopes = 2 * shortfalls if self.squared() else shortfalls > 0
        self.set_diff(bottom[0], slopes * signs * (self.diff(top[0]) / len(signs)))

    def shortfalls(self, bottom: Sequence[Blob]) -> tuple[Array, Array]:
        """How far each score is from its margin, and the sign with which it counts."""
        scores = self.scores(bottom)
        signs = 1 - self.one_hot(self.labels(bottom)[0], scores) * self.dtype.type(2)
        return np.maximum(1 + signs * scores, 0), signs

    def squared(self) -> bool:
        return self.spec.hinge_loss_param.norm == self.spec.hinge_loss_param.L2

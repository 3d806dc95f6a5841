from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_set
from caffe_layers import Case, register
from caffe_layers.loss.classification import LOG_THRESHOLD, ImageClassification


@register
class MultinomialLogisticLoss(ImageClassification):
    """The mean of −log x[label], for an x that already holds probabilities."""

    is_loss = True
    cases = (Case("", [(6, 5), (6,)]),)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.set_data(top[0], -np.log(self.likelihoods(bottom)[1]).mean())

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        labels, likelihoods = self.likelihoods(bottom)
        dx = self.mutable_diff(bottom[0]).reshape(len(labels), -1)
        caffe_set(0, dx)
        dx[self.xp.arange(len(labels)), labels.ravel()] = -self.diff(top[0]) / (len(labels) * likelihoods.ravel())

    def likelihoods(self, bottom: Sequence[Blob]) -> tuple[Array, Array]:
        labels, _ = self.labels(bottom)
        return labels, np.maximum(self.xp.take_along_axis(self.scores(bottom), labels, 1), LOG_THRESHOLD)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return super().sample_bottom(index, bottom, rng) if index else rng.uniform(0.05, 1, bottom[0])

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_layers import Case, register
from caffe_layers.loss.classification import LOG_THRESHOLD, Classification, ignored_label, loss_divisor
from caffe_layers.normalization.softmax import softmax
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import LossParameter
from caffe_prototxt.weights import read_blob


@register
class InfogainLoss(Classification):
    """The mean of −Σ H[label, k]·log softmax(x)[k]. H is the third bottom, or is read from `source`."""

    bottoms, tops = (2, 3), (1, 2)
    is_loss = True
    cases = (
        Case("", [(6, 4), (6,), (4, 4)]),
        Case("loss_param { ignore_label: 0 }", [(2, 3, 4), (2, 4), (1, 1, 3, 3)], tops=2),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        param = self.spec.infogain_loss_param
        self.axis, self.ignored = param.axis, ignored_label(self.spec.loss_param)
        if len(bottom) == 2:
            require(param.source, "it needs the matrix H, as a third bottom or as its source")
            stored = read_blob(param.source)
            self.state.append(Blob(stored.data.shape, self.dtype))
            self.state[1].load(stored)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        classes, matrix = self.around_classes(bottom[0])[1], bottom[2] if len(bottom) > 2 else self.state[1].shape
        require(math.prod(matrix) == classes**2, f"H must be {classes}x{classes}, and is {shape_text(matrix)}")
        return [*super().reshape(bottom), bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        probabilities, gains, divisor = self.terms(bottom)
        self.set_data(top[0], -(gains * np.log(np.maximum(probabilities, LOG_THRESHOLD))).sum() / divisor)
        if len(top) > 1:
            self.set_data(top[1], probabilities)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        probabilities, gains, divisor = self.terms(bottom)
        weight = (self.diff(top[0]) / divisor).astype(self.dtype)
        self.set_diff(bottom[0], (probabilities * gains.sum(axis=1, keepdims=True) - gains) * weight)

    def terms(self, bottom: Sequence[Blob]) -> tuple[Array, Array, Array]:
        """The probabilities, each one's entry of H (0 if its label is ignored), and the divisor."""
        probabilities, (labels, valid) = softmax(self.scores(bottom), 1), self.labels(bottom)
        matrix = self.data(bottom[2] if len(bottom) > 2 else self.state[1]).reshape(probabilities.shape[1], -1)
        gains = matrix.take(labels[:, 0], axis=0).swapaxes(1, 2) * valid
        return probabilities, gains, loss_divisor(self.spec.loss_param, valid, LossParameter.VALID)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.uniform(0, 1, bottom[2]) if index == 2 else super().sample_bottom(index, bottom, rng)

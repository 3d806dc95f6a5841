import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_layers.activation.sigmoid import sigmoid
from caffe_layers.layer import Case, Layer, shapes_text
from caffe_layers.loss.classification import ignored_label, loss_divisor
from caffe_layers.registry import register
from caffe_prototxt.errors import require
from caffe_prototxt.schema import LossParameter


@register
class SigmoidCrossEntropyLoss(Layer):
    """The cross-entropy between sigmoid(x) and targets from 0 to 1, by default divided by the batch size."""

    bottoms = (2, 2)
    is_loss = True
    graded_bottoms = 1
    param_field = "loss_param"
    cases = (Case("", [(4, 3, 2), (4, 6)]), Case("ignore_label: 1 normalization: VALID", [(4, 6), (4, 6)]))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = bottom[0] and math.prod(bottom[0]) == math.prod(bottom[1])
        require(fits, f"the bottoms must be batches of as many elements, but are {shapes_text(bottom)}")
        return [()]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, targets, counted, divisor = self.terms(bottom)
        losses = np.maximum(x, 0) - x * targets + np.log1p(np.exp(-abs(x)))
        self.set_data(top[0], self.xp.where(counted, losses, 0).sum() / divisor)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, targets, counted, divisor = self.terms(bottom)
        weight = (self.diff(top[0]) / divisor).astype(self.dtype)
        self.set_diff(bottom[0], self.xp.where(counted, sigmoid(x) - targets, 0) * weight)

    def terms(self, bottom: Sequence[Blob]) -> tuple[Array, Array, Array, Array]:
        x, targets = (self.data(blob).reshape(bottom[0].shape[0], -1) for blob in bottom)
        ignored = ignored_label(self.spec.loss_param)
        counted = self.xp.ones(x.shape, bool) if ignored is None else np.trunc(targets) != ignored
        return x, targets, counted, loss_divisor(self.spec.loss_param, counted, LossParameter.BATCH_SIZE)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.choice([0, 0.25, 1], bottom[1]) if index == 1 else None

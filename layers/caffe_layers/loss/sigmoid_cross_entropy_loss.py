import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul
from caffe_layers.activation.sigmoid import sigmoid
from caffe_layers.layer import Case, Layer, shapes_text
from caffe_layers.loss.classification import fixed_divisor, ignored_label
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
        x, targets = (self.data(blob).reshape(bottom[0].shape) for blob in bottom)
        sizes = abs(x)
        losses = (x + sizes) / 2 - x * targets + np.log1p(np.exp(-sizes))
        self.set_data(top[0], self.counted(losses, targets).sum() / self.divisor(targets))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, targets = (self.data(blob).reshape(bottom[0].shape) for blob in bottom)
        weight = (self.diff(top[0]) / self.divisor(targets)).astype(self.dtype)
        caffe_mul(self.counted(sigmoid(x) - targets, targets), weight, self.mutable_diff(bottom[0]))

    def counted(self, terms: Array, targets: Array) -> Array:
        ignored = ignored_label(self.spec.loss_param)
        return terms if ignored is None else self.xp.where(np.trunc(targets) != ignored, terms, 0)

    def divisor(self, targets: Array) -> Array:
        param, ignored = self.spec.loss_param, ignored_label(self.spec.loss_param)
        if fixed := fixed_divisor(param, targets.shape, LossParameter.BATCH_SIZE):
            return fixed
        return targets.size if ignored is None else np.maximum((np.trunc(targets) != ignored).sum(), 1)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.choice([0, 0.25, 1], bottom[1]) if index == 1 else None

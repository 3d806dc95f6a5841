import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register, shapes_text
from caffe_layers.activation.sigmoid import sigmoid
from caffe_layers.by_rows import ByRows
from caffe_layers.loss.classification import fixed_divisor, ignored_label, loss_divisor
from caffe_prototxt.errors import require
from caffe_prototxt.schema import LossParameter


@register
class SigmoidCrossEntropyLoss(ByRows):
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

    def formula(self, bottom: Sequence[Shape]) -> ops.SumFormula:
        def value(x: Array, targets: Array) -> Array:
            return self.normalized(np.maximum(x, 0) - x * targets + np.log1p(np.exp(-abs(x))), targets, bottom[0])

        def gradient(index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
            return self.normalized(sigmoid(xs[0]) - xs[1], xs[1], bottom[0]) * dy

        return ops.SumFormula(value, gradient, bottoms=2, length=math.prod(bottom[0]))

    def normalized(self, terms: Array, targets: Array, shape: Shape) -> Array:
        """The terms divided by the loss's normalizer, with 0 where the target is ignored."""
        param, ignored = self.spec.loss_param, ignored_label(self.spec.loss_param)
        if ignored is None:
            return terms * (1 / (fixed_divisor(param, shape, LossParameter.BATCH_SIZE) or math.prod(shape)))
        valid = np.trunc(targets.reshape(shape)) != ignored
        return self.xp.where(valid.ravel(), terms, 0) / loss_divisor(param, valid, LossParameter.BATCH_SIZE)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return self.formula(bottom) if ignored_label(self.spec.loss_param) is None else None

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.choice([0, 0.25, 1], bottom[1]) if index == 1 else None

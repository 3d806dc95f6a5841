import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, register
from caffe_layers.by_rows import ByRows, require_like_batches
from caffe_layers.loss.classification import fixed_divisor
from caffe_prototxt.errors import require
from caffe_prototxt.schema import LossParameter


@register
class SmoothL1Loss(ByRows):
    """Σ outside·f(inside·(a − b)) / N, where f(d) is (sigma·d)²/2 near 0 and grows as d beyond. Weights are optional.

    With inside weights alone it is R-FCN's layer, which divides by the number of positions in the batch instead.
    A second top has each position's loss.
    """

    bottoms, tops = (2, 4), (1, 2)
    graded_bottoms, graded_tops = 2, 1
    is_loss = True
    cases = (
        Case("", [(4, 6)] * 2),
        Case("sigma: 2", [(2, 4, 3, 2)] * 4),
        Case("", [(2, 4, 3, 2)] * 3, tops=2),
        Case("loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 7 }", [(4, 6)] * 3),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.sigma_squared = self.spec.smooth_l1_loss_param.sigma**2
        require(self.sigma_squared > 0, "sigma must not be 0")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_like_batches(bottom)
        positions = bottom[0][2:]
        return [(), (bottom[0][0], 1, *positions, *[1] * (2 - len(positions)))]

    def formula(self, bottom: Sequence[Shape]) -> ops.SumFormula:
        positions = bottom[0][0], math.prod(bottom[0][2:])
        default = LossParameter.FULL if len(bottom) == 3 else LossParameter.BATCH_SIZE
        divisor = fixed_divisor(self.spec.loss_param, positions, default) or math.prod(positions)
        return ops.SumFormula(self.losses, self.gradient, len(bottom), length=math.prod(bottom[0]), divisor=divisor)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        super().forward(bottom, top)
        if len(top) > 1:
            images, channels, *_ = *bottom[0].shape, 1
            self.set_data(top[1], self.losses(*self.as_rows(bottom)[1]).reshape(images, channels, -1).sum(axis=1))

    def losses(self, a: Array, b: Array, *weights: Array) -> Array:
        errors = math.prod(weights[:1], start=a - b)
        slopes = self.derivative(errors)
        return math.prod(weights[1:], start=slopes * (errors - slopes * (0.5 / self.sigma_squared)))

    def gradient(self, index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
        a, b, *weights = xs
        slopes = self.derivative(math.prod(weights[:1], start=a - b))
        return math.prod(weights, start=slopes) * (dy * (-1 if index else 1))

    def derivative(self, errors: Array) -> Array:
        return np.minimum(np.maximum(errors * self.sigma_squared, -1), 1)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return self.formula(bottom) if len(self.spec.top) < 2 else None

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.random(bottom[index]) if index > 1 else None

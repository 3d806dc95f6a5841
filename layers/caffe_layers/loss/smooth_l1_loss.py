import itertools
import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul
from caffe_layers.layer import Case, Layer, require_like_batches
from caffe_layers.loss.classification import fixed_divisor
from caffe_layers.registry import register
from caffe_prototxt.errors import require
from caffe_prototxt.schema import LossParameter


@register
class SmoothL1Loss(Layer):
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
        self.sharpness = self.spec.smooth_l1_loss_param.sigma**2
        require(self.sharpness > 0, "sigma must not be 0")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_like_batches(bottom)
        positions = bottom[0][2:]
        return [(), (bottom[0][0], 1, *positions, *[1] * (2 - len(positions)))]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        errors, weights = self.terms(bottom)
        near = errors.clip(-1 / self.sharpness, 1 / self.sharpness)
        losses = math.prod(weights[1:], start=near * (errors - near / 2)).sum(axis=1) * self.sharpness
        self.set_data(top[0], losses.sum() / self.divisor(bottom, errors))
        if len(top) > 1:
            self.set_data(top[1], losses)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        errors, weights = self.terms(bottom)
        weight = (self.diff(top[0]) / self.divisor(bottom, errors)).astype(self.dtype)
        slopes = math.prod(weights, start=(errors * self.sharpness).clip(-1, 1))
        for blob, sign in itertools.compress(zip(bottom, (1, -1), strict=False), propagate_down):
            caffe_mul(slopes, sign * weight, self.mutable_diff(blob).reshape(slopes.shape))

    def terms(self, bottom: Sequence[Blob]) -> tuple[Array, list[Array]]:
        """The weighted errors and the weights that are given, as (images, channels, positions)."""
        images, channels, *_ = *bottom[0].shape, 1
        a, b, *weights = (self.data(blob).reshape(images, channels, -1) for blob in bottom)
        return math.prod(weights[:1], start=a - b), weights

    def divisor(self, bottom: Sequence[Blob], errors: Array) -> float:
        default = LossParameter.FULL if len(bottom) == 3 else LossParameter.BATCH_SIZE
        return fixed_divisor(self.spec.loss_param, errors[:, 0].shape, default) or errors[:, 0].size

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.random(bottom[index]) if index > 1 else None

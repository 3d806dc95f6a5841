import itertools
import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_mul
from caffe_core.math import row_dots
from caffe_layers.layer import Case, Layer, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import require

_DISTANCE_GUARD = 1e-4


@register
class ContrastiveLoss(Layer):
    """For pairs at distance d: d² if their label is not 0, else max(margin − d, 0)². The sum is divided by 2N."""

    bottoms = (3, 3)
    is_loss = True
    graded_bottoms = 2
    gradient_tolerance = 10 * _DISTANCE_GUARD  # Caffe's gradient divides by d plus the guard, and so does this.
    cases = (Case("margin: 3", [(8, 3), (8, 3), (8,)]), Case("margin: 6 legacy_version: true", [(8, 3), (8, 3), (8,)]))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        pairs = bottom[0][:1]
        fits = pairs and bottom[1][:1] == pairs and math.prod(bottom[0]) == math.prod(bottom[1])
        require(
            fits and (math.prod(bottom[2]),) == pairs,
            f"it needs two like batches and a label for each pair, not {shapes_text(bottom)}",
        )
        return [()]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        _, squares, similar, shortfalls = self.terms(bottom)
        apart = shortfalls if self.spec.contrastive_loss_param.legacy_version else shortfalls * shortfalls
        self.set_data(top[0], self.xp.where(similar, squares, apart).mean() / 2)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        differences, squares, similar, shortfalls = self.terms(bottom)
        legacy = self.spec.contrastive_loss_param.legacy_version
        push = np.sign(shortfalls) if legacy else shortfalls / (np.sqrt(squares) + _DISTANCE_GUARD)
        weights = self.xp.where(similar, 1, -push) * self.diff(top[0]) / len(squares)
        for blob, sign in itertools.compress(zip(bottom, (1, -1), strict=False), propagate_down):
            caffe_mul(differences, sign * weights[:, None], self.mutable_diff(blob).reshape(differences.shape))

    def terms(self, bottom: Sequence[Blob]) -> tuple[Array, Array, Array, Array]:
        """Each pair's difference, squared distance, similarity, and shortfall from the margin."""
        param = self.spec.contrastive_loss_param
        a, b = (self.data(blob).reshape(blob.shape[0], -1) for blob in bottom[:2])
        differences = a - b
        squares = row_dots(differences, differences)
        shortfalls = np.maximum(param.margin - (squares if param.legacy_version else np.sqrt(squares)), 0)
        return differences, squares, np.trunc(self.data(bottom[2]).ravel()) != 0, shortfalls

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(2, size=bottom[2]) if index == 2 else None

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import SumFormula
from caffe_layers.by_rows import ByRows
from caffe_layers.layer import Case, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import require

_DISTANCE_GUARD = 1e-4


@register
class ContrastiveLoss(ByRows):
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

    def formula(self, bottom: Sequence[Shape]) -> SumFormula:
        legacy = self.spec.contrastive_loss_param.legacy_version

        def value(a: Array, b: Array, labels: Array) -> Array:
            squares, differ, shortfalls = self.terms(a - b, labels)
            return np.where(differ, shortfalls ** (1 if legacy else 2), squares) * 0.5

        def gradient(index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
            squares, differ, shortfalls = self.terms(differences := xs[0] - xs[1], xs[2])
            push = np.sign(shortfalls) if legacy else shortfalls / (np.sqrt(squares) + _DISTANCE_GUARD)
            factor = np.where(differ, -push, 1) * dy * (-1 if index else 1)
            return np.where(factor == 0, 0, differences * factor)  # Beyond the margin, the distance may be infinite.

        return SumFormula(value, gradient, bottoms=3, length=math.prod(bottom[0][1:]), divisor=bottom[0][0])

    def terms(self, differences: Array, labels: Array) -> tuple[Array, Array, Array]:
        """For each pair: the squared distance, whether the label truncates to 0, and the shortfall from the margin."""
        param, squares = self.spec.contrastive_loss_param, (differences * differences).sum(axis=1, keepdims=True)
        shortfalls = np.maximum(param.margin - (squares if param.legacy_version else np.sqrt(squares)), 0)
        return squares, abs(labels) < 1, shortfalls

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(2, size=bottom[2]) if index == 2 else None

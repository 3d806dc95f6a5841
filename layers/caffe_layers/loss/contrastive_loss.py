import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register, shapes_text
from caffe_layers.by_rows import ByRows
from caffe_prototxt.errors import require

_EPS = 1e-4


@register
class ContrastiveLoss(ByRows):
    """For pairs at distance d: d² if their label is not 0, else max(margin − d, 0)². The sum is divided by 2N."""

    bottoms = (3, 3)
    is_loss = True
    graded_bottoms = 2
    gradient_tolerance = 10 * _EPS  # Caffe's gradient divides by d + eps, and so does this layer's.
    cases = (Case("margin: 3", [(8, 3), (8, 3), (8,)]), Case("margin: 6 legacy_version: true", [(8, 3), (8, 3), (8,)]))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        pairs = bottom[0][:1]
        fits = pairs and bottom[1][:1] == pairs and math.prod(bottom[0]) == math.prod(bottom[1])
        fits = fits and (math.prod(bottom[2]),) == pairs
        require(fits, f"it needs two like batches and a label for each pair, not {shapes_text(bottom)}")
        return [()]

    def formula(self, bottom: Sequence[Shape]) -> ops.SumFormula:
        legacy = self.spec.contrastive_loss_param.legacy_version

        def value(a: Array, b: Array, labels: Array) -> Array:
            squares, dissimilar, hinges = self.terms(a - b, labels)
            return np.where(dissimilar, hinges ** (1 if legacy else 2), squares) * 0.5

        def gradient(index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
            squares, dissimilar, hinges = self.terms(differences := xs[0] - xs[1], xs[2])
            repulsion = np.sign(hinges) if legacy else hinges / (np.sqrt(squares) + _EPS)
            factor = np.where(dissimilar, -repulsion, 1) * dy * (-1 if index else 1)
            return np.where(factor == 0, 0, differences * factor)  # Beyond the margin, the distance may be infinite.

        return ops.SumFormula(value, gradient, bottoms=3, length=math.prod(bottom[0][1:]), divisor=bottom[0][0])

    def terms(self, differences: Array, labels: Array) -> tuple[Array, Array, Array]:
        """For each pair: the squared distance, whether the label truncates to 0, and max(margin − distance, 0)."""
        param, squares = self.spec.contrastive_loss_param, (differences * differences).sum(axis=1, keepdims=True)
        hinges = np.maximum(param.margin - (squares if param.legacy_version else np.sqrt(squares)), 0)
        return squares, abs(labels) < 1, hinges

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(2, size=bottom[2]) if index == 2 else None

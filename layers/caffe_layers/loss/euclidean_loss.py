import math
from collections.abc import Sequence

from caffe_core import Shape
from caffe_core.ops import SumFormula
from caffe_layers.by_rows import ByRows
from caffe_layers.layer import Case, require_like_batches
from caffe_layers.registry import register


@register
class EuclideanLoss(ByRows):
    """Σ(a − b)² / 2N, where N is the batch size."""

    bottoms = (2, 2)
    is_loss = True
    cases = (Case("", [(4, 3, 2), (4, 6)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_like_batches(bottom)
        return [()]

    def formula(self, bottom: Sequence[Shape]) -> SumFormula:
        return SumFormula(
            lambda a, b: (a - b) ** 2 * 0.5,
            lambda index, xs, y, dy: (xs[index] - xs[1 - index]) * dy,
            bottoms=2,
            length=math.prod(bottom[0]),
            divisor=bottom[0][0],
        )

import math
from collections.abc import Sequence

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.by_rows import ByRows, require_like_batches


@register
class EuclideanLoss(ByRows):
    """Σ(a − b)² / 2N, where N is the batch size."""

    bottoms = (2, 2)
    is_loss = True
    cases = (Case("", [(4, 3, 2), (4, 6)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_like_batches(bottom)
        return [()]

    def formula(self, bottom: Sequence[Shape]) -> ops.SumFormula:
        def gradient(index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
            return (xs[index] - xs[1 - index]) * dy

        length, batch_size = math.prod(bottom[0]), bottom[0][0]
        return ops.SumFormula(lambda a, b: (a - b) ** 2 * 0.5, gradient, bottoms=2, length=length, divisor=batch_size)

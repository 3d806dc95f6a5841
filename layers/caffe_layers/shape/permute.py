import itertools
import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from caffe_core import Array, Shape, ops
from caffe_core.blob import PARTS, Part
from caffe_layers import Case, register
from caffe_layers.shape.aliasing import Sharing
from caffe_layers.shape.rearranging import Rearranging
from caffe_prototxt.errors import require, shape_text


@register
class Permute(Rearranging, Sharing):
    """Reorders the axes. Those that `order` leaves out come last."""

    cases: ClassVar[Sequence[Case]] = (Case("order: [0, 2, 3, 1]"), Case("order: 2", [(2, 3, 4)]), Case("order: 0"))

    def listed(self) -> Sequence[int]:
        return self.spec.permute_param.order

    @property
    def shared_parts(self) -> Sequence[Part]:
        """As in the SSD fork, the identity order shares the bottom's memory."""
        return PARTS if all(axis == index for index, axis in enumerate(self.listed())) else ()

    def order(self, shape: Shape) -> list[int]:
        listed = list(self.listed())
        order = listed + [axis for axis in range(len(shape)) if axis not in listed]
        require(len(order) == len(shape), f"{listed} is no order of the axes of {shape_text(shape)}")
        return order

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [tuple(bottom[0][axis] for axis in self.order(bottom[0]))]

    def view_pairs(self, x: Array, y: Array) -> Iterable[tuple[Array, Array]]:
        return [(x.transpose(self.order(x.shape)), y)]

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        order = self.order(bottom[0])
        if order == sorted(order):
            return ops.Alias()
        if order == [0, *range(2, len(order)), 1]:
            return ops.Alias(channels_last=True)
        # Ignoring axes of size 1, an order that swaps the last two groups of axes is a batch of matrix transposes.
        moved = [axis for axis in order if bottom[0][axis] > 1]
        kept = sorted(moved)
        for start, cut in itertools.combinations(range(len(kept)), 2):
            if moved == kept[:start] + kept[cut:] + kept[start:cut]:
                return ops.Transpose(math.prod(bottom[0][kept[start] : kept[cut]]), math.prod(bottom[0][kept[cut] :]))
        return None


@register
class Transpose(Permute):
    """Permute as OCR models spell it, with `dim` for `order`."""

    cases = (Case("dim: [3, 2, 0, 1]"), Case("dim: [3, 2, 0, 1]", [(2, 9, 1, 20)]), Case("dim: [0, 1, 3, 2]"))

    def listed(self) -> Sequence[int]:
        require(self.spec.transpose_param.dim, "dim is missing")
        return self.spec.transpose_param.dim

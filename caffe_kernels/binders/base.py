"""The base of binders."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from caffe_core import Array, Shape
from caffe_core.synced_memory import address
from caffe_kernels.backend import Context, Launch


class Layout(enum.Enum):
    """The order of a blob's axes in memory. Arrays are shaped in that order."""

    NCHW = "NCHW"
    CHANNELS_LAST = "channels-last"

    def arrange(self, shape: Shape) -> Shape:
        return shape if self is Layout.NCHW else (*shape[:1], *shape[2:], *shape[1:2])


class BackwardFusion(NamedTuple):
    """Work that a backward step takes over from its neighbours, or is spared by them."""

    addend: Array = None  # Add this to the first bottom's diff,
    masks: bool = False  # and zero that where the bottom is not positive.
    is_masked: bool = False  # The top's diff has had that done to it.


class SavedForBackward(NamedTuple):
    """How many bottoms and tops, from the first on, backward reads. The memory of the rest goes to other steps."""

    bottoms: int = 0
    tops: int = 0


class Binder:
    """An op bound to the arrays of its bottoms and its top."""

    name: str
    has_several_tops = False  # If so, y and dy are lists.
    bottoms_read: int | None = None  # If it is given, later bottoms only lend their shapes, and are not bound.

    def __init__(self, context: Context, op: Any, x: Sequence[Array], y: Array) -> None:
        self.context, self.op, self.x, self.y = context, op, x, y
        self.launch = context.backend.launch
        self.prepare: list[Launch] = []  # work on parameters alone, which lasts until they change

    @classmethod
    def accepts(cls, op: Any) -> bool:
        return True

    @classmethod
    def layout(cls, op: Any) -> Layout | None:
        """The layout of all its arrays, or None if any will do."""
        return Layout.CHANNELS_LAST

    @classmethod
    def wants_narrow(cls, op: Any) -> bool | None:
        """Whether its arrays hold bfloat16 at that precision, or None if they are to follow the step before."""
        return None

    @classmethod
    def saved_for_backward(cls, op: Any, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward()

    @classmethod
    def can_space_pixels(cls, op: Any) -> bool:
        """Whether y and dy may be some of the channels of a wider array."""
        return False

    @classmethod
    def takes_inflow(cls, op: Any) -> bool:
        """Whether a BackwardFusion may have an addend and `masks`."""
        return False

    @classmethod
    def prefers_masked(cls, op: Any) -> bool:
        """Whether a BackwardFusion that `is_masked` saves it a pass."""
        return False

    def forward(self) -> list[Launch]:
        raise NotImplementedError

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        """Overwrite each dx that is given, and add to the diffs of parameters that learn."""
        raise NotImplementedError


def as_rows(array: Array) -> tuple[int, int]:
    """The rows and the channels of a channels-last array."""
    return array.size // array.shape[-1], array.shape[-1]


def is_same(array: Array, other: Array) -> bool:
    return address(array) == address(other)


def as_any_rows(array: Array) -> tuple[int, int]:
    """Rows that suit vector code, for work that treats all elements alike."""
    length = next(length for length in range(min(array.size, 512), 0, -1) if array.size % length == 0)
    power_of_two = min(array.size & -array.size, 512)
    length = power_of_two if power_of_two >= 32 else length
    return array.size // length, length

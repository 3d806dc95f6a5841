"""The base of binders, and what a binder tells the planner about its op."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from caffe_core import Array, Shape
from caffe_core.synced_memory import address
from caffe_kernels.backend import Context, Launch


class Layout(enum.Enum):
    """The order of a blob's axes in memory. Arrays are shaped in that order."""

    NCHW = "NCHW"
    CHANNELS_LAST = "channels-last"

    def arrange(self, shape: Shape) -> Shape:
        return shape if self is Layout.NCHW else (*shape[:1], *shape[2:], *shape[1:2])


class Storage(enum.Enum):
    """Which of a precision's two number types an op's bottoms and tops have. They differ in bf16."""

    FULL = enum.auto()  # that of the blobs, for values that rounding would spoil, such as indices
    REDUCED = enum.auto()  # that of the activations
    EITHER = enum.auto()  # whichever its bottoms have


class Traits(NamedTuple):
    """What an op needs from the planner, and what it offers."""

    layout: Layout | None = Layout.CHANNELS_LAST  # of all its arrays, or None if either will do
    storage: Storage = Storage.EITHER
    bottoms_read: int | None = None  # If it is given, later bottoms only supply their shapes, and have no arrays.
    several_tops: bool = False  # y and dy are lists of arrays.
    strided_top: bool = False  # y and dy may be some of the channels of a wider array.
    fuses_backward: bool = False  # It obeys a BackwardFusion's `addend` and `masks_bottom_diff`.
    ends_in_relu: bool = False  # It obeys `top_diff_is_masked`, which saves it a pass over memory.


class BackwardFusion(NamedTuple):
    """Work that a step's backward pass takes over from its neighbours, or is spared by them."""

    addend: Array = None  # Add this to the first bottom's diff.
    masks_bottom_diff: bool = False  # Then zero that diff where the bottom is not positive, for the ReLU before it.
    top_diff_is_masked: bool = False  # The top's consumer has done that to the top's diff already.


class SavedForBackward(NamedTuple):
    """The number of bottoms and of tops, from the first on, that backward reads. The rest may be overwritten."""

    bottoms: int = 0
    tops: int = 0


class Binder:
    """Makes an op's launches, for the arrays of its bottoms `x` and of its top `y`. Their addresses never change."""

    name: str  # for the Kernel column of reports
    required_jobs: ClassVar[Sequence[type]] = ()  # A back end without a kernel for each cannot run the op.

    def __init__(self, context: Context, op: Any, x: Sequence[Array], y: Array) -> None:
        self.context, self.op, self.x, self.y = context, op, x, y
        self.launch = context.backend.launch
        self.prepare: list[Launch] = []  # launches that pack or fold the parameters, run when those change

    @classmethod
    def accepts(cls, op: Any) -> bool:
        return True

    @classmethod
    def traits(cls, op: Any) -> Traits:
        return Traits()

    @classmethod
    def saved_for_backward(cls, op: Any, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward()

    def forward(self) -> list[Launch]:
        raise NotImplementedError

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        """Overwrite each dx that is given, and add to the diffs of the parameters that learn."""
        raise NotImplementedError


B = TypeVar("B", bound=type[Binder])
BINDERS: dict[type, type[Binder]] = {}


def binds(*ops: type) -> Callable[[B], B]:
    """Register a binder for these types of op."""

    def register(binder: B) -> B:
        BINDERS.update(dict.fromkeys(ops, binder))
        return binder

    return register


def as_rows(array: Array) -> tuple[int, int]:
    """The rows and the channels of a channels-last array, with a row for each pixel."""
    return array.size // array.shape[-1], array.shape[-1]


def as_elementwise_rows(array: Array) -> tuple[int, int]:
    """For elementwise work: some number of rows, and a length for them that fills the vector registers well."""
    length = min(array.size & -array.size, 512)  # the largest power of two that divides the size
    if length < 32:
        length = next(length for length in range(min(array.size, 512), 0, -1) if array.size % length == 0)
    return array.size // length, length


def has_same_address(array: Array, other: Array) -> bool:
    return address(array) == address(other)

"""Concat and Slice, each of which is the other's backward pass."""

import itertools
import math
from collections.abc import Iterator, Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Backend, Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, Traits, binds, has_same_address
from caffe_kernels.sizes import pixel_step


@binds(ops.Concat)
class ConcatBinder(Binder):
    name = "concat"

    @classmethod
    def traits(cls, op: ops.Concat | ops.Slice) -> Traits:
        return Traits(Layout.CHANNELS_LAST if op.on_channels else None, several_tops=isinstance(op, ops.Slice))

    def forward(self) -> list[Launch]:
        return concatenate(self.context.backend, self.x, self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return split(self.context.backend, dy, dx, shaped_like=self.x)


@binds(ops.Slice)
class SliceBinder(ConcatBinder):
    name = "slice"

    def forward(self) -> list[Launch]:
        return split(self.context.backend, self.x[0], self.y, shaped_like=self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return concatenate(self.context.backend, dy, dx[0])


def concatenate(backend: Backend, parts: Sequence[Array], whole: Array) -> list[Launch]:
    return [_copy(backend, part, slot) for part, slot in _slots(parts, whole, shaped_like=parts)]


def split(backend: Backend, whole: Array, parts: Sequence[Array | None], shaped_like: Sequence[Array]) -> list[Launch]:
    """A part that is None is not wanted, so `shaped_like` gives the shapes of all."""
    return [_copy(backend, slot, part) for part, slot in _slots(parts, whole, shaped_like)]


def _slots(parts: Sequence[Array | None], whole: Array, shaped_like: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """Each part with its slice of the whole, both as matrices. One that the planner put there already is left out."""
    axis = next((axis for axis in range(whole.ndim) if shaped_like[0].shape[axis] != whole.shape[axis]), 0)
    rows = math.prod(whole.shape[:axis])
    bounds = itertools.accumulate((each.size // rows for each in shaped_like), initial=0)
    for part, (start, end) in zip(parts, itertools.pairwise(bounds), strict=True):
        slot = whole.reshape(rows, -1)[:, start:end]
        if part is not None and not has_same_address(part, slot):
            yield part.reshape(rows, -1), slot


def _copy(backend: Backend, x: Array, y: Array) -> Launch:
    if len(x) == 1:  # Threads share a copy by rows, so one long row is cut into many.
        return movement.copy(backend, x[0], y[0])
    return backend.launch(jobs.Copy(len(x), x.shape[1], x, pixel_step(x), y, pixel_step(y)))

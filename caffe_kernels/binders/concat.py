"""Concat and Slice. Parts that already lie in their places are left there."""

import itertools
import math
from collections.abc import Iterator, Sequence

from caffe_core import Array
from caffe_core.ops import Concat, Slice
from caffe_kernels import jobs
from caffe_kernels.backend import Backend, Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, is_same
from caffe_kernels.sizes import pixel_step


class ConcatBinder(Binder):
    name = "concat"

    @classmethod
    def layout(cls, op: Concat | Slice) -> Layout | None:
        return Layout.CHANNELS_LAST if op.on_channels else None

    def forward(self) -> list[Launch]:
        return join(self.context.backend, self.x, self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return cut(self.context.backend, dy, dx, like=self.x)


class SliceBinder(ConcatBinder):
    name = "slice"
    has_several_tops = True

    def forward(self) -> list[Launch]:
        return cut(self.context.backend, self.x[0], self.y, like=self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return join(self.context.backend, dy, dx[0])


def join(backend: Backend, parts: Sequence[Array], whole: Array) -> list[Launch]:
    return _copies(backend, list(_apart(parts, whole, like=parts)))


def cut(backend: Backend, whole: Array, parts: Sequence[Array | None], like: Sequence[Array]) -> list[Launch]:
    return _copies(backend, [(place, part) for part, place in _apart(parts, whole, like)])


def _copies(backend: Backend, matrices: Sequence[tuple[Array, Array]]) -> list[Launch]:
    """From the first of each pair to the second."""
    if any(len(x) == 1 for x, _ in matrices):
        return [movement.copy(backend, x[0], y[0]) for x, y in matrices]
    return [backend.launch(jobs.Copy(len(x), x.shape[1], x, pixel_step(x), y, pixel_step(y))) for x, y in matrices]


def _apart(parts: Sequence[Array | None], whole: Array, like: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    """Each part that is given and is not in its place, and that place, both as matrices."""
    axis = next((axis for axis in range(whole.ndim) if like[0].shape[axis] != whole.shape[axis]), 0)
    rows = math.prod(whole.shape[:axis])
    cuts = itertools.accumulate((each.size // rows for each in like), initial=0)
    for part, (start, end) in zip(parts, itertools.pairwise(cuts), strict=True):
        place = whole.reshape(rows, -1)[:, start:end]
        if part is not None and not is_same(part, place):
            yield part.reshape(rows, -1), place

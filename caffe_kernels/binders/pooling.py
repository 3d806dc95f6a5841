"""Pooling, and SegNet's way of undoing it."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array
from caffe_core.ops import MaxPoolWithIndices, MaxUnpool, Pool, Window
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward, as_rows
from caffe_kernels.jobs import ABSENT

_LARGE_PLANE = 4096  # pixels


class PoolBinder(Binder):
    name = "pooling"
    op: Pool

    @classmethod
    def accepts(cls, op: Pool) -> bool:
        return math.prod(op.window.kernel) <= Pool.MOST_PLACES

    @classmethod
    def saved_for_backward(cls, op: Pool, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=fused.masks and fused.addend is not None, tops=fused.masks)

    @classmethod
    def takes_inflow(cls, op: Pool) -> bool:
        return not op.average

    def forward(self) -> list[Launch]:
        argmax = ABSENT
        if self.context.backward and not self.op.average:
            in_bytes = self.context.device.is_gpu and math.prod(self.op.window.kernel) <= jobs.PLACES_IN_A_BYTE
            argmax = self.context.memory.keep(*self.y.shape, dtype=np.uint8 if in_bytes else np.float32)
        self.job = self.pooling(self.y, argmax, gives_indices=False)
        return self.average_by_lines() if self.is_one_large_average() else [self.launch(self.job)]

    def is_one_large_average(self) -> bool:
        """Whether its results are so few that they would leave most of the device idle."""
        (images, *plane, channels), window = self.x[0].shape, self.op.window
        is_global = window.kernel == tuple(plane) and not any(window.pad) and min(plane) > 1
        return self.op.average and is_global and math.prod(plane) >= max(_LARGE_PLANE, images * channels)

    def average_by_lines(self) -> list[Launch]:
        images, height, width, channels = self.x[0].shape
        lines = self.context.memory.scratch(images, height, 1, channels, dtype=self.y.dtype)
        passes = [((1, width), self.x[0], lines), ((height, 1), lines, self.y)]
        ops = ((Pool(Window(kernel, (1, 1), (0, 0), (1, 1)), average=True), x, y) for kernel, x, y in passes)
        return [launch for op, x, y in ops for launch in PoolBinder(self.context, op, [x], y).forward()]

    def pooling(self, y: Array, argmax: Array, gives_indices: bool) -> jobs.Pooling:
        x, window = self.x[0], self.op.window
        down, across = map(jobs.PoolAxis, x.shape[1:3], y.shape[1:3], window.kernel, window.stride, window.pad)
        return jobs.Pooling(*as_rows(y), down, across, self.op.average, gives_indices, x, y, argmax)

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        x, y = PoolBinder.saved_for_backward(self.op, fused)
        pooling = self.job._replace(x=self.job.x if x else ABSENT, y=self.job.y if y else ABSENT)
        return [self.launch(jobs.PoolingGradient(*as_rows(dx[0]), pooling, dy, dx[0], fused.addend, fused.masks))]


class MaxPoolWithIndicesBinder(PoolBinder):
    """The second top serves as the argmax."""

    has_several_tops = True

    @classmethod
    def wants_narrow(cls, op: MaxPoolWithIndices) -> bool:
        return False

    @classmethod
    def saved_for_backward(cls, op: Pool, fused: BackwardFusion) -> SavedForBackward:
        return super().saved_for_backward(op, fused)._replace(tops=2)

    def forward(self) -> list[Launch]:
        self.job = self.pooling(self.y[0], self.y[1], gives_indices=True)
        return [self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return super().backward(dy[0], dx, fused)


class MaxUnpoolBinder(Binder):
    name = "unpool"
    op: MaxUnpool

    @classmethod
    def wants_narrow(cls, op: MaxUnpool) -> bool:
        return False

    @classmethod
    def saved_for_backward(cls, op: MaxUnpool, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        x, positions = self.x
        area, plane_area = (math.prod(each.shape[1:3]) for each in (x, self.y))
        bad_index, blanking = movement.clear_bad_index(self.context, self.op.bad_index, plane_area)
        self.job = jobs.Scatter(*as_rows(x), area, plane_area, False, positions, x, self.y, bad_index)
        return [blanking, movement.zero(self.context, self.y), self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(self.job._replace(gathers=True, x=dy, y=dx[0], bad_index=ABSENT))]

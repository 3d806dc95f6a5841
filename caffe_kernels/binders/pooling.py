"""Max and average pooling, and SegNet's way of undoing max pooling."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward, Storage, Traits, as_rows, binds
from caffe_kernels.jobs import ABSENT

_LARGE_PLANE = 4096  # pixels


@binds(ops.Pool)
class PoolBinder(Binder):
    name = "pooling"
    required_jobs = (jobs.Pooling, jobs.PoolingGradient)
    op: ops.Pool

    @classmethod
    def accepts(cls, op: ops.Pool) -> bool:
        return math.prod(op.window.kernel) <= ops.Pool.MAX_AREA

    @classmethod
    def traits(cls, op: ops.Pool) -> Traits:
        if isinstance(op, ops.MaxPoolWithIndices):
            return Traits(storage=Storage.FULL, several_tops=True, fuses_backward=True)
        return Traits(fuses_backward=not op.average)

    @classmethod
    def saved_for_backward(cls, op: ops.Pool, fused: BackwardFusion) -> SavedForBackward:
        # y is positive exactly where the winning x is, so y serves as the ReLU's mask. An addend needs all of x.
        tops = 2 if isinstance(op, ops.MaxPoolWithIndices) else int(fused.masks_bottom_diff)
        return SavedForBackward(bottoms=int(fused.masks_bottom_diff and fused.addend is not None), tops=tops)

    def forward(self) -> list[Launch]:
        op, x, window = self.op, self.x[0], self.op.window
        gives_indices = isinstance(op, ops.MaxPoolWithIndices)
        y, argmax = self.y if gives_indices else (self.y, ABSENT)
        if self.context.backward and not (op.average or gives_indices):
            in_bytes = self.context.device.is_gpu and math.prod(window.kernel) <= jobs.MAX_AREA_FOR_BYTES
            argmax = self.context.memory.keep(*y.shape, dtype=np.uint8 if in_bytes else np.float32)
        down, across = map(jobs.PoolAxis, x.shape[1:3], y.shape[1:3], window.kernel, window.stride, window.pad)
        self.job = jobs.Pooling(*as_rows(y), down, across, op.average, gives_indices, x, y, argmax)
        return self.average_rows_then_columns() if self.is_large_global_average() else [self.launch(self.job)]

    def is_large_global_average(self) -> bool:
        """Whether it has so few results that one task for each would leave most of the device idle."""
        (images, *plane, channels), window = self.x[0].shape, self.op.window
        is_global = window.kernel == tuple(plane) and not any(window.pad) and min(plane) > 1
        return self.op.average and is_global and math.prod(plane) >= max(_LARGE_PLANE, images * channels)

    def average_rows_then_columns(self) -> list[Launch]:
        def average(kernel: Shape, x: Array, y: Array) -> list[Launch]:
            op = ops.Pool(ops.Window(kernel, stride=(1, 1), pad=(0, 0), dilation=(1, 1)), average=True)
            return PoolBinder(self.context, op, [x], y).forward()

        images, height, width, channels = self.x[0].shape
        row_means = self.context.memory.scratch(images, height, 1, channels, dtype=self.y.dtype)
        return average((1, width), self.x[0], row_means) + average((height, 1), row_means, self.y)

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        job, saved = self.job, self.saved_for_backward(self.op, fused)
        job = job._replace(x=job.x if saved.bottoms else ABSENT, y=job.y if fused.masks_bottom_diff else ABSENT)
        dy = dy[0] if job.gives_indices else dy
        return [
            self.launch(jobs.PoolingGradient(*as_rows(dx[0]), job, dy, dx[0], fused.addend, fused.masks_bottom_diff))
        ]


@binds(ops.MaxUnpool)
class MaxUnpoolBinder(Binder):
    name = "unpool"
    required_jobs = (jobs.Scatter,)
    op: ops.MaxUnpool

    @classmethod
    def traits(cls, op: ops.MaxUnpool) -> Traits:
        return Traits(storage=Storage.FULL)

    @classmethod
    def saved_for_backward(cls, op: ops.MaxUnpool, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        x, positions = self.x
        area, plane_area = (math.prod(each.shape[1:3]) for each in (x, self.y))
        bad_index, clear = movement.clear_bad_index(self.context, self.op.bad_index, plane_area)
        self.job = jobs.Scatter(
            *as_rows(x), area, plane_area, gathers=False, positions=positions, x=x, y=self.y, bad_index=bad_index
        )
        return [clear, movement.zero(self.context, self.y), self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(self.job._replace(gathers=True, x=dy, y=dx[0], bad_index=ABSENT))]

"""Pooling that is not one sliding window: the bins of regions, and a pyramid of windows."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import SPP, RoiPool
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward, as_rows
from caffe_kernels.binders.concat import cut, join
from caffe_kernels.binders.pooling import PoolBinder
from caffe_kernels.jobs import ABSENT


class RoiPoolBinder(Binder):
    """For averages, each pixel's channels are first sorted by bin, so that a bin's lie side by side."""

    name = "regions"
    op: RoiPool

    @classmethod
    def wants_narrow(cls, op: RoiPool) -> bool:
        return False

    @classmethod
    def saved_for_backward(cls, op: RoiPool, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        context, op, (x, boxes) = self.context, self.op, self.x
        down, across = map(jobs.RoiAxis, x.shape[1:3], self.y.shape[1:3])
        regions, bins = jobs.Rois(boxes, op.scale, op.averages, len(x), down, across), down.bins * across.bins
        bad_index, blanking = movement.clear_bad_index(context, op.bad_index, len(x))
        argmax = context.memory.keep(*self.y.shape) if context.backward and not op.averages else ABSENT
        self.job = jobs.RoiPool(*as_rows(self.y), regions, x, self.y, argmax, bad_index)
        if not op.averages:
            return [blanking, self.launch(self.job)]
        by_bin = context.memory.scratch(*x.shape)
        sorting = jobs.Transpose(as_rows(x)[0], self.job.channels, bins, x, by_bin)
        return [blanking, self.launch(sorting), self.launch(self.job._replace(x=by_bin))]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        job, (pixels, channels) = self.job, as_rows(dx[0])
        total = self.context.memory.scratch(*dx[0].shape) if self.op.averages else dx[0]
        work: list[jobs.Job] = [jobs.RoiPoolGradient(job.rows, job.channels, job.regions, job.argmax, dy, total)]
        if self.op.averages:
            work.append(jobs.Transpose(pixels, channels // job.channels, job.channels, total, dx[0]))
        return [movement.zero(self.context, total), *map(self.launch, work)]


class SPPBinder(Binder):
    name = "pooling"
    op: SPP

    @classmethod
    def accepts(cls, op: SPP) -> bool:
        return all(PoolBinder.accepts(pool) for pool, _ in op.levels)

    def forward(self) -> list[Launch]:
        images, channels = len(self.y), self.x[0].shape[-1]
        self.pools = [
            PoolBinder(self.context, pool, self.x, self.like_y(images, *grid, channels))
            for pool, grid in self.op.levels
        ]
        levels, launches = self.flat_levels(), []
        for pool, level in zip(self.pools, levels, strict=True):
            turning = jobs.Transpose(images, level.shape[1] // channels, channels, pool.y, level)
            launches += [*pool.forward(), self.launch(turning)]
        return launches + join(self.context.backend, levels, self.y.reshape(images, -1))

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        images, channels, levels = len(dy), self.x[0].shape[-1], self.flat_levels()
        launches = cut(self.context.backend, dy.reshape(images, -1), levels, like=levels)
        for index, (pool, level) in enumerate(zip(self.pools, levels, strict=True)):
            pixels = self.like_y(*pool.y.shape)
            turning = jobs.Transpose(images, channels, level.shape[1] // channels, level, pixels)
            launches += [
                self.launch(turning),
                *pool.backward(pixels, dx, BackwardFusion(addend=dx[0] if index else None)),
            ]
        return launches

    def flat_levels(self) -> list[Array]:
        return [self.like_y(len(self.y), pool.y[0].size) for pool in self.pools]

    def like_y(self, *shape: int) -> Array:
        return self.context.memory.scratch(*shape, dtype=self.y.dtype)

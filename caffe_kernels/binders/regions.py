"""Pooling that is not one sliding window: the bins of regions, and a pyramid of windows."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Pyramid, RegionPool
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Relay, Rereads, as_rows
from caffe_kernels.binders.cutting import cut, join
from caffe_kernels.binders.pooling import PoolBinder
from caffe_kernels.jobs import ABSENT


class RegionBinder(Binder):
    """For averages, each pixel's channels are first sorted by bin, so that a bin's lie side by side."""

    name = "regions"
    op: RegionPool

    @classmethod
    def wants_narrow(cls, op: RegionPool) -> bool:
        return False

    @classmethod
    def rereads(cls, op: RegionPool, relay: Relay) -> Rereads:
        return Rereads(bottoms=2)

    def forward(self) -> list[Launch]:
        context, op, (x, boxes) = self.context, self.op, self.x
        down, across = map(jobs.RegionAxis, x.shape[1:3], self.y.shape[1:3])
        regions, bins = jobs.Regions(boxes, op.scale, op.averages, len(x), down, across), down.bins * across.bins
        note, blanking = movement.blank_note(context, op.note, len(x))
        winners = context.memory.keep(*self.y.shape) if context.backward and not op.averages else ABSENT
        self.job = jobs.PoolRegions(*as_rows(self.y), regions, x, self.y, winners, note)
        if not op.averages:
            return [blanking, self.launch(self.job)]
        by_bin = context.memory.scratch(*x.shape)
        sorting = jobs.Transpose(as_rows(x)[0], self.job.channels, bins, x, by_bin)
        return [blanking, self.launch(sorting), self.launch(self.job._replace(x=by_bin))]

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        job, (pixels, channels) = self.job, as_rows(dx[0])
        total = self.context.memory.scratch(*dx[0].shape) if self.op.averages else dx[0]
        work: list[jobs.Job] = [jobs.RegionGradient(job.rows, job.channels, job.regions, job.winners, dy, total)]
        if self.op.averages:
            work.append(jobs.Transpose(pixels, channels // job.channels, job.channels, total, dx[0]))
        return [movement.zero(self.context, total), *map(self.launch, work)]


class PyramidBinder(Binder):
    name = "pooling"
    op: Pyramid

    @classmethod
    def accepts(cls, op: Pyramid) -> bool:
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

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        images, channels, levels = len(dy), self.x[0].shape[-1], self.flat_levels()
        launches = cut(self.context.backend, dy.reshape(images, -1), levels, like=levels)
        for index, (pool, level) in enumerate(zip(self.pools, levels, strict=True)):
            pixels = self.like_y(*pool.y.shape)
            turning = jobs.Transpose(images, channels, level.shape[1] // channels, level, pixels)
            launches += [self.launch(turning), *pool.backward(pixels, dx, Relay(addend=dx[0] if index else None))]
        return launches

    def flat_levels(self) -> list[Array]:
        return [self.like_y(len(self.y), pool.y[0].size) for pool in self.pools]

    def like_y(self, *shape: int) -> Array:
        return self.context.memory.scratch(*shape, dtype=self.y.dtype)

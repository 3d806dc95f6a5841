"""Pooling that is not one sliding window: the bins of regions, and a pyramid of windows."""

import itertools
import math
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Pyramid, RegionPool
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Relay, Rereads, as_rows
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
        images, channels, launches = len(self.y), self.x[0].shape[-1], []
        self.pools = [
            PoolBinder(self.context, pool, self.x, self.like_y(images, *grid, channels))
            for pool, grid in self.op.levels
        ]
        for pool, (place, count) in zip(self.pools, self.places(self.y), strict=True):
            planes = self.like_y(images, count)
            turning = jobs.Transpose(images, count // channels, channels, pool.y, planes)
            joining = jobs.Copy(images, count, planes, count, place, self.y[0].size)
            launches += [*pool.forward(), self.launch(turning), self.launch(joining)]
        return launches

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        images, channels, launches = len(self.y), self.x[0].shape[-1], list[Launch]()
        for pool, (place, count) in zip(self.pools, self.places(dy), strict=True):
            planes, pixels = self.like_y(images, count), self.like_y(*pool.y.shape)
            cutting = jobs.Copy(images, count, place, dy[0].size, planes, count)
            turning = jobs.Transpose(images, channels, count // channels, planes, pixels)
            spreading = pool.backward(pixels, dx, Relay(addend=dx[0] if launches else None))
            launches += [self.launch(cutting), self.launch(turning), *spreading]
        return launches

    def like_y(self, *shape: int) -> Array:
        return self.context.memory.scratch(*shape, dtype=self.y.dtype)

    def places(self, whole: Array) -> list[tuple[Array, int]]:
        """Where each level starts in the first image's row, and its length there."""
        counts = [math.prod(pool.y.shape[1:]) for pool in self.pools]
        starts = itertools.accumulate(counts, initial=0)
        return [(whole.reshape(-1)[start:], count) for start, count in zip(starts, counts, strict=False)]

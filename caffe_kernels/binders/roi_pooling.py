"""Pooling into a fixed grid of bins: of each region of interest, or of the whole image at several scales."""

from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward, Storage, Traits, as_rows, binds
from caffe_kernels.binders.concat import concatenate, split
from caffe_kernels.binders.pooling import PoolBinder
from caffe_kernels.jobs import ABSENT


@binds(ops.RoiPool)
class RoiPoolBinder(Binder):
    """PSROIPooling reads other channels for each bin. A transpose first puts each bin's channels side by side."""

    name = "roi pooling"
    required_jobs = (jobs.RoiPool, jobs.RoiPoolGradient)
    op: ops.RoiPool

    @classmethod
    def traits(cls, op: ops.RoiPool) -> Traits:
        return Traits(storage=Storage.FULL)

    @classmethod
    def saved_for_backward(cls, op: ops.RoiPool, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        context, op, (x, boxes) = self.context, self.op, self.x
        down, across = map(jobs.RoiAxis, x.shape[1:3], self.y.shape[1:3])
        rois = jobs.Rois(boxes, op.scale, op.position_sensitive, len(x), down, across)
        bad_index, clear = movement.clear_bad_index(context, op.bad_index, len(x))
        argmax = context.memory.keep(*self.y.shape) if context.backward and not op.position_sensitive else ABSENT
        self.job = jobs.RoiPool(*as_rows(self.y), rois, x, self.y, argmax, bad_index)
        if not op.position_sensitive:
            return [clear, self.launch(self.job)]
        by_bin = context.memory.scratch(*x.shape)
        transpose = jobs.Transpose(as_rows(x)[0], self.job.channels, down.bins * across.bins, x, by_bin)
        return [clear, self.launch(transpose), self.launch(self.job._replace(x=by_bin))]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        job, (pixels, channels) = self.job, as_rows(dx[0])
        sums = self.context.memory.scratch(*dx[0].shape) if self.op.position_sensitive else dx[0]
        work: list[jobs.Job] = [jobs.RoiPoolGradient(job.rows, job.channels, job.rois, job.argmax, dy, sums)]
        if self.op.position_sensitive:
            work.append(jobs.Transpose(pixels, channels // job.channels, job.channels, sums, dx[0]))
        return [movement.zero(self.context, sums), *map(self.launch, work)]


@binds(ops.SPP)
class SPPBinder(Binder):
    """Each level is pooled channels-last, and then transposed, since the top has it flattened in NCHW order."""

    name = "pooling"
    op: ops.SPP

    @classmethod
    def accepts(cls, op: ops.SPP) -> bool:
        return all(PoolBinder.accepts(pool) for pool, _ in op.levels)

    def forward(self) -> list[Launch]:
        images, channels = len(self.y), self.x[0].shape[-1]
        self.pools = [
            PoolBinder(self.context, pool, self.x, self.scratch(images, *grid, channels))
            for pool, grid in self.op.levels
        ]
        levels, launches = self.flat_levels(), []
        for pool, level in zip(self.pools, levels, strict=True):
            transpose = jobs.Transpose(images, level.shape[1] // channels, channels, pool.y, level)
            launches += [*pool.forward(), self.launch(transpose)]
        return launches + concatenate(self.context.backend, levels, self.y.reshape(images, -1))

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        images, channels, levels = len(dy), self.x[0].shape[-1], self.flat_levels()
        launches = split(self.context.backend, dy.reshape(images, -1), levels, shaped_like=levels)
        for index, (pool, level) in enumerate(zip(self.pools, levels, strict=True)):
            pooled_diff, earlier_levels = self.scratch(*pool.y.shape), BackwardFusion(addend=dx[0] if index else None)
            transpose = jobs.Transpose(images, channels, level.shape[1] // channels, level, pooled_diff)
            launches += [self.launch(transpose), *pool.backward(pooled_diff, dx, earlier_levels)]
        return launches

    def flat_levels(self) -> list[Array]:
        return [self.scratch(len(self.y), pool.y[0].size) for pool in self.pools]

    def scratch(self, *shape: int) -> Array:
        return self.context.memory.scratch(*shape, dtype=self.y.dtype)

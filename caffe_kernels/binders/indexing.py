"""ArgMax and Embed, which give indices or follow them."""

from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, Storage, Traits, as_rows, binds
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.jobs import ABSENT


@binds(ops.TopK)
class TopKBinder(Binder):
    name = "argmax"
    required_jobs = (jobs.TopK,)
    op: ops.TopK

    @classmethod
    def traits(cls, op: ops.TopK) -> Traits:
        return Traits(Layout.CHANNELS_LAST if op.over_channels else Layout.NCHW, Storage.FULL)

    def forward(self) -> list[Launch]:
        op, rows, y = self.op, self.x[0].size // self.op.length, self.y.reshape(-1)
        indices = y if op.gives_indices else ABSENT
        values = y[op.count if op.gives_indices else 0 :] if op.gives_values else ABSENT
        return [self.launch(jobs.TopK(rows, op.length, op.count, self.x[0], indices, values, y.size // rows))]


@binds(ops.Gather)
class GatherBinder(Binder):
    name = "gather"
    required_jobs = (jobs.Gather, jobs.ScatterAdd)
    op: ops.Gather

    @classmethod
    def traits(cls, op: ops.Gather) -> Traits:
        return Traits(Layout.NCHW)

    @classmethod
    def saved_for_backward(cls, op: ops.Gather, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        context, op, (indices,) = self.context, self.op, self.x
        weights, y = context.data(op.table), self.y.reshape(indices.size, -1)
        bad_index, clear = movement.clear_bad_index(context, op.bad_index, len(weights))
        self.job = jobs.Gather(*as_rows(y), len(weights), indices, weights, y, bad_index)
        self.add_bias = FusionBinder(context, ops.Fusion(affine=ops.Affine(None, op.bias)), [y], y)
        self.prepare = self.add_bias.prepare
        return [clear, self.launch(self.job), *(self.add_bias.forward() if op.bias else ())]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        job, launches = self.job, self.add_bias.backward(dy, [None], fused) if self.op.bias else []
        if (gradient := self.context.diff(self.op.table)) is not None:
            launches.append(self.launch(jobs.ScatterAdd(job.rows, job.channels, job.limit, job.indices, dy, gradient)))
        return launches

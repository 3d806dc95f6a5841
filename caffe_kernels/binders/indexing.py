"""The ops that give indices or follow them. Those are floats, which bfloat16 would round."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Affine, Fusion, Gather, TopK
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, as_rows
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.jobs import ABSENT


class TopKBinder(Binder):
    name = "argmax"
    op: TopK

    @classmethod
    def layout(cls, op: TopK) -> Layout | None:
        return Layout.CHANNELS_LAST if op.over_channels else Layout.NCHW

    @classmethod
    def wants_narrow(cls, op: TopK) -> bool:
        return False

    def forward(self) -> list[Launch]:
        op, rows, y = self.op, self.x[0].size // self.op.length, self.y.reshape(-1)
        indices, values = (
            y if op.gives_indices else ABSENT,
            y[op.gives_indices * op.count :] if op.gives_values else ABSENT,
        )
        return [self.launch(jobs.TopK(rows, op.length, op.count, self.x[0], indices, values, y.size // rows))]


class GatherBinder(Binder):
    name = "lookup"
    op: Gather

    @classmethod
    def layout(cls, op: Gather) -> Layout | None:
        return Layout.NCHW

    @classmethod
    def saved_for_backward(cls, op: Gather, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        context, op, indices = self.context, self.op, self.x[-1]
        table, y = context.data(op.table) if op.table else self.x[0], self.y.reshape(indices.size, -1)
        bad_index, blanking = movement.clear_bad_index(context, op.bad_index, len(table))
        self.job = jobs.Gather(*as_rows(y), len(table), indices, table, y, bad_index)
        self.shifting = FusionBinder(context, Fusion(affine=Affine(None, op.bias)), [y], y)
        self.prepare = self.shifting.prepare
        return [blanking, self.launch(self.job), *(self.shifting.forward() if op.bias else ())]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        job, total = self.job, self.context.diff(self.op.table) if self.op.table else dx[0]
        launches = self.shifting.backward(dy, [None], fused) if self.op.bias else []
        if total is not None:
            launches += [] if self.op.table else [movement.zero(self.context, total)]
            launches.append(self.launch(jobs.ScatterAdd(job.rows, job.channels, job.limit, job.indices, dy, total)))
        return launches

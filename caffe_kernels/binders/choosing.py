"""The ops that give indices or follow them. Those are floats, which bfloat16 would round."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Affine, Chain, Lookup, Rank
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Layout, Relay, Rereads, as_rows
from caffe_kernels.binders.chain import ChainBinder
from caffe_kernels.jobs import ABSENT


class RankBinder(Binder):
    name = "argmax"
    op: Rank

    @classmethod
    def layout(cls, op: Rank) -> Layout | None:
        return Layout.CHANNELS_LAST if op.over_channels else Layout.NCHW

    @classmethod
    def wants_narrow(cls, op: Rank) -> bool:
        return False

    def forward(self) -> list[Launch]:
        op, rows, y = self.op, self.x[0].size // self.op.length, self.y.reshape(-1)
        indices, values = (
            y if op.gives_indices else ABSENT,
            y[op.gives_indices * op.count :] if op.gives_values else ABSENT,
        )
        return [self.launch(jobs.RankRows(rows, op.length, op.count, self.x[0], indices, values, y.size // rows))]


class LookupBinder(Binder):
    name = "lookup"
    op: Lookup

    @classmethod
    def layout(cls, op: Lookup) -> Layout | None:
        return Layout.NCHW

    @classmethod
    def rereads(cls, op: Lookup, relay: Relay) -> Rereads:
        return Rereads(bottoms=2)

    def forward(self) -> list[Launch]:
        context, op, indices = self.context, self.op, self.x[-1]
        table, y = context.data(op.table) if op.table else self.x[0], self.y.reshape(indices.size, -1)
        note, blanking = movement.blank_note(context, op.note, len(table))
        self.job = jobs.TakeRows(*as_rows(y), len(table), indices, table, y, note)
        self.shifting = ChainBinder(context, Chain(affine=Affine(None, op.bias)), [y], y)
        self.prepare = self.shifting.prepare
        return [blanking, self.launch(self.job), *(self.shifting.forward() if op.bias else ())]

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        job, total = self.job, self.context.diff(self.op.table) if self.op.table else dx[0]
        launches = self.shifting.backward(dy, [None], relay) if self.op.bias else []
        if total is not None:
            launches += [] if self.op.table else [movement.zero(self.context, total)]
            launches.append(self.launch(jobs.AddToRows(job.rows, job.channels, job.limit, job.indices, dy, total)))
        return launches

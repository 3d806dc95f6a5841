"""The ops of nets that read sequences, time first: LSTM, and the InnerProduct of each step."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Chain, Recurrence, RowGemm
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Layout, Relay, Rereads
from caffe_kernels.binders.chain import ChainBinder
from caffe_kernels.jobs import ABSENT


class _TimeFirst(Binder):
    @classmethod
    def layout(cls, op: object) -> Layout | None:
        return Layout.NCHW


class RowGemmBinder(_TimeFirst):
    name = "gemm"

    def __init__(self, context: Context, op: RowGemm, x: Sequence[Array], y: Array) -> None:
        super().__init__(context, op, x, y)
        self.rows = y.size // y.shape[-1]
        self.chain = ChainBinder(context, Chain(product=op.gemm), [self.matrix(x[0])], self.matrix(y))
        self.prepare = self.chain.prepare

    @classmethod
    def rereads(cls, op: RowGemm, relay: Relay) -> Rereads:
        return Rereads(bottoms=1)

    def forward(self) -> list[Launch]:
        return self.chain.forward()

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        return self.chain.backward(self.matrix(dy), [self.matrix(dx[0])], relay)

    def matrix(self, array: Array) -> Array:
        return None if array is None else array.reshape(self.rows, -1)


class RecurrenceBinder(_TimeFirst):
    """The inputs' share of all the gates is one InnerProduct. Each step is then a product and a job."""

    name = "lstm"
    op: Recurrence

    @classmethod
    def rereads(cls, op: Recurrence, relay: Relay) -> Rereads:
        return Rereads(bottoms=2)

    def forward(self) -> list[Launch]:
        context, (steps, rows, size) = self.context, self.y.shape
        lasting = context.memory.keep if context.backward else context.memory.scratch
        gates, fed_back = lasting(steps, rows, 4 * size), context.memory.scratch(rows, 4 * size)
        self.h, c = lasting(steps + 1, rows, size), lasting(steps + 1, rows, size)
        self.drive = RowGemmBinder(context, RowGemm(self.op.drive), self.x, gates)
        before, after = self.op.states.view("data", context.device)
        launches = self.copies((after, before), (after[0], self.h[0]), (after[1], c[0])) + self.drive.forward()
        turned = context.memory.keep(size, 4 * size)
        feedback = context.data(self.op.feedback)
        self.prepare = [*self.drive.prepare, self.launch(jobs.Transpose(1, 4 * size, size, feedback, turned))]
        self.steps = [
            jobs.Remember(rows, size, gates[t], fed_back, self.x[1][t], c[t], c[t + 1], self.h[t + 1])
            for t in range(steps)
        ]
        for step, h in zip(self.steps, self.h, strict=False):
            launches += [*self.product(h, turned, fed_back), self.launch(step)]
        return launches + self.copies((self.h[1:], self.y), (self.h[-1], after[0]), (c[-1], after[1]))

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        context, (steps, rows, size) = self.context, self.y.shape
        d_gates, d_fed_back = (context.memory.scratch(steps, rows, 4 * size) for _ in range(2))
        dh, dc, launches = context.memory.scratch(rows, size), context.memory.scratch(rows, size), []
        for t in reversed(range(steps)):
            later = dh if t + 1 < steps else ABSENT
            job = jobs.RememberGradient(rows, size, self.steps[t], dy[t], later, dc, d_gates[t], d_fed_back[t])
            launches.append(self.launch(job))
            launches += self.product(d_fed_back[t], context.data(self.op.feedback), dh) if t else []
        if (gradient := context.diff(self.op.feedback)) is not None:
            flowing, h = self.drive.matrix(d_fed_back), self.drive.matrix(self.h[:-1])
            launches += context.backend.gemm(context, True, False, flowing, h, gradient, True)
        return launches + self.drive.backward(d_gates, dx, relay)

    def product(self, a: Array, b: Array, c: Array) -> list[Launch]:
        return self.context.backend.gemm(self.context, False, False, a, b, c, False)

    def copies(self, *pairs: tuple[Array, Array]) -> list[Launch]:
        return [movement.copy(self.context.backend, source, target) for source, target in pairs]

"""The ops of nets that read sequences, time first: LSTM, RNN, and the InnerProduct of each step."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import LSTM, Fusion, MatMul
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, as_rows
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.jobs import ABSENT


class _TimeFirst(Binder):
    @classmethod
    def layout(cls, op: object) -> Layout | None:
        return Layout.NCHW


class MatMulBinder(_TimeFirst):
    name = "gemm"

    def __init__(self, context: Context, op: MatMul, x: Sequence[Array], y: Array) -> None:
        super().__init__(context, op, x, y)
        self.rows = y.size // y.shape[-1]
        self.chain = FusionBinder(context, Fusion(product=op.gemm), [self.matrix(x[0])], self.matrix(y))
        self.prepare = self.chain.prepare

    @classmethod
    def saved_for_backward(cls, op: MatMul, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        return self.chain.forward()

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return self.chain.backward(self.matrix(dy), [self.matrix(dx[0])], fused)

    def matrix(self, array: Array) -> Array:
        return None if array is None else array.reshape(self.rows, -1)


class _Recurring(_TimeFirst):
    """The inputs' share of all the gates is one InnerProduct. Each step is then a product and a job."""

    op: LSTM

    def step(self, t: int, recurrent_term: Array) -> list[Launch]:
        """Write the states after step t."""
        raise NotImplementedError

    def step_backward(self, t: int, dy: Array, dh: Array, d_gates: Array, d_recurrent_term: Array) -> list[Launch]:
        """`dh` comes from the next step, and is absent for the last."""
        raise NotImplementedError

    def unroll(self) -> list[Launch]:
        context, (steps, rows, size), width = self.context, self.y.shape, self.op.recurrent_weights.blob.shape[0]
        persistent = context.memory.keep if context.backward else context.memory.scratch
        before, after = self.op.states.view("data", context.device)
        self.gates, recurrent_term = persistent(steps, rows, width), context.memory.scratch(rows, width)
        self.states = [persistent(steps + 1, rows, size) for _ in after]
        self.input_gemm = MatMulBinder(context, MatMul(self.op.input_gemm), self.x, self.gates)
        launches = self.copies((after, before), *zip(after, (each[0] for each in self.states), strict=True))
        launches += self.input_gemm.forward()
        turned, recurrent_weights = context.memory.keep(size, width), context.data(self.op.recurrent_weights)
        self.prepare = [
            *self.input_gemm.prepare,
            self.launch(jobs.Transpose(1, width, size, recurrent_weights, turned)),
        ]
        for t, h in enumerate(self.states[0][:-1]):
            launches += self.product(h, turned, recurrent_term) + self.step(t, recurrent_term)
        return launches + self.copies(*zip((each[-1] for each in self.states), after, strict=True))

    def unroll_backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        """dy is the gradient of each step's h."""
        context, launches = self.context, list[Launch]()
        d_gates, d_recurrent_term = (context.memory.scratch(*self.gates.shape) for _ in range(2))
        dh = context.memory.scratch(*dy.shape[1:])
        for t in reversed(range(len(dy))):
            launches += self.step_backward(t, dy[t], dh if t + 1 < len(dy) else ABSENT, d_gates[t], d_recurrent_term[t])
            launches += self.product(d_recurrent_term[t], context.data(self.op.recurrent_weights), dh) if t else []
        if (gradient := context.diff(self.op.recurrent_weights)) is not None:
            flowing, h = self.input_gemm.matrix(d_recurrent_term), self.input_gemm.matrix(self.states[0][:-1])
            launches += context.backend.gemm(context, True, False, flowing, h, gradient, True)
        return launches + self.input_gemm.backward(d_gates, dx, fused)

    def product(self, a: Array, b: Array, c: Array) -> list[Launch]:
        return self.context.backend.gemm(self.context, False, False, a, b, c, False)

    def copies(self, *pairs: tuple[Array, Array]) -> list[Launch]:
        return [movement.copy(self.context.backend, source, target) for source, target in pairs]


class LSTMBinder(_Recurring):
    name = "lstm"

    @classmethod
    def saved_for_backward(cls, op: LSTM, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        return self.unroll() + self.copies((self.states[0][1:], self.y))

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        self.dc = self.context.memory.scratch(*dy.shape[1:])
        return self.unroll_backward(dy, dx, fused)

    def step(self, t: int, recurrent_term: Array) -> list[Launch]:
        return [self.launch(self.remember(t, recurrent_term))]

    def step_backward(self, t: int, dy: Array, dh: Array, d_gates: Array, d_recurrent_term: Array) -> list[Launch]:
        job = jobs.LstmCellGradient(*as_rows(dy), self.remember(t, ABSENT), dy, dh, self.dc, d_gates, d_recurrent_term)
        return [self.launch(job)]

    def remember(self, t: int, recurrent_term: Array) -> jobs.LstmCell:
        h, c = self.states
        return jobs.LstmCell(*as_rows(h[t]), self.gates[t], recurrent_term, self.x[1][t], c[t], c[t + 1], h[t + 1])

"""The ops of nets that read sequences, with time as the first axis: LSTM, and the InnerProduct after it."""

from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, Traits, as_rows, binds
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.jobs import ABSENT


@binds(ops.MatMul)
class MatMulBinder(Binder):
    """An InnerProduct, with all axes before its own flattened into the batch."""

    name = "gemm"

    def __init__(self, context: Context, op: ops.MatMul, x: Sequence[Array], y: Array) -> None:
        super().__init__(context, op, x, y)
        self.rows = y.size // y.shape[-1]
        self.gemm = FusionBinder(context, ops.Fusion(linear=op.gemm), [self.matrix(x[0])], self.matrix(y))
        self.prepare = self.gemm.prepare

    @classmethod
    def traits(cls, op: ops.MatMul) -> Traits:
        return Traits(Layout.NCHW)

    @classmethod
    def saved_for_backward(cls, op: ops.MatMul, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        return self.gemm.forward()

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return self.gemm.backward(self.matrix(dy), [self.matrix(dx[0])], fused)

    def matrix(self, array: Array) -> Array:
        return None if array is None else array.reshape(self.rows, -1)


@binds(ops.LSTM)
class LSTMBinder(Binder):
    """One matrix product gives the input's term of the gates for all time steps.

    Each step then multiplies the hidden state by the recurrent weights, and runs one LstmCell.
    """

    name = "lstm"
    required_jobs = (jobs.LstmCell, jobs.LstmCellGradient)
    op: ops.LSTM

    @classmethod
    def traits(cls, op: ops.LSTM) -> Traits:
        return Traits(Layout.NCHW)

    @classmethod
    def saved_for_backward(cls, op: ops.LSTM, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        context, weights = self.context, self.context.data(self.op.recurrent_weights)
        (steps, batch, size), gate_size = self.y.shape, len(weights)
        self.gates = context.allocate_for_backward(steps, batch, gate_size)
        self.h, self.c = (
            context.allocate_for_backward(steps + 1, batch, size) for _ in range(2)
        )  # the initial state first
        self.input_gemm = MatMulBinder(context, ops.MatMul(self.op.input_gemm), self.x, self.gates)
        before, after = self.op.states.view("data", context.device)
        launches = [self.copy(after, before), self.copy(after[0], self.h[0]), self.copy(after[1], self.c[0])]
        launches += self.input_gemm.forward()
        transposed, recurrent_term = context.memory.keep(size, gate_size), context.memory.scratch(batch, gate_size)
        self.prepare = [*self.input_gemm.prepare, self.launch(jobs.Transpose(1, gate_size, size, weights, transposed))]
        for t in range(steps):
            launches += [*self.matmul(self.h[t], transposed, recurrent_term), self.launch(self.cell(t, recurrent_term))]
        launches += [self.copy(self.h[-1], after[0]), self.copy(self.c[-1], after[1])]
        return [*launches, self.copy(self.h[1:], self.y)]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        context, weights, launches = self.context, self.context.data(self.op.recurrent_weights), list[Launch]()
        d_gates, d_recurrent = (context.memory.scratch(*self.gates.shape) for _ in range(2))
        dh, dc = (context.memory.scratch(*dy.shape[1:]) for _ in range(2))
        for t in reversed(range(len(dy))):
            diffs = dy[t], dh if t + 1 < len(dy) else ABSENT, dc, d_gates[t], d_recurrent[t]
            launches.append(self.launch(jobs.LstmCellGradient(*as_rows(dh), self.cell(t, ABSENT), *diffs)))
            launches += self.matmul(d_recurrent[t], weights, dh) if t else []
        if (gradient := context.diff(self.op.recurrent_weights)) is not None:
            operands = self.input_gemm.matrix(d_recurrent), self.input_gemm.matrix(self.h[:-1])
            launches += context.backend.gemm(context, True, False, *operands, gradient, accumulate=True)
        return launches + self.input_gemm.backward(d_gates, dx, fused)

    def cell(self, t: int, recurrent_term: Array) -> jobs.LstmCell:
        h, c, cont = self.h, self.c, self.x[1]
        return jobs.LstmCell(*as_rows(h[t]), self.gates[t], recurrent_term, cont[t], c[t], c[t + 1], h[t + 1])

    def matmul(self, a: Array, b: Array, c: Array) -> list[Launch]:
        return self.context.backend.gemm(self.context, False, False, a, b, c, accumulate=False)

    def copy(self, source: Array, target: Array) -> Launch:
        return movement.copy(self.context.backend, source, target)

"""The kinds of Formula. A layer's own functions are traced, and each result becomes one pass over memory."""

from collections.abc import Callable, Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, Traits, binds
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.binders.pooling import PoolBinder
from caffe_kernels.sizes import ceil_div
from caffe_kernels.symbols import Leaf, Symbol, Trace

_PIECE = 2048  # elements of a row that one task evaluates


@binds(ops.Formula)
class FormulaBinder(Binder):
    name = "formula"
    op: ops.Formula

    def __init__(self, context: Context, op: ops.Formula, x: Sequence[Array], y: Array) -> None:
        super().__init__(context, op, x, y)
        self.length = op.length if isinstance(op, ops.RowFormula) else x[0].size
        self.rows = x[0].size // self.length

    @classmethod
    def traits(cls, op: ops.Formula) -> Traits:
        return Traits(Layout.NCHW if isinstance(op, ops.RowFormula) else None)

    @classmethod
    def saved_for_backward(cls, op: ops.Formula, fused: BackwardFusion) -> SavedForBackward:
        """Tracing the gradients shows what they read. Here dy is numbered −1, y is 0, and the bottoms count from 1."""
        dy, y, *xs = (Symbol(Leaf.ELEMENT, content=number, length=1) for number in range(-1, op.bottoms + 1))
        read = Trace(*(op.gradient(index, xs, y, dy) for index in range(op.bottoms))).inputs
        return SavedForBackward(bottoms=max(0, *read), tops=0 in read)

    def forward(self) -> list[Launch]:
        result = self.op.value(*map(self.symbol, self.x))
        if isinstance(self.op, ops.SumFormula):
            return _evaluate(self.context, result.sum(), self.rows, self.y, self.op.divisor)
        return _evaluate(self.context, result, self.rows, self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        xs, y, top_diff = [*map(self.symbol, self.x)], self.symbol(self.y), self.symbol(dy)
        if isinstance(self.op, ops.SumFormula):
            top_diff = top_diff / self.op.divisor
        launches = []
        for index, diff in enumerate(dx):
            if diff is not None:
                launches += _evaluate(self.context, self.op.gradient(index, xs, y, top_diff), self.rows, diff)
        return launches

    def symbol(self, array: Array) -> Symbol:
        """The array has a value for each element, one for each row, or just one."""
        leaf = Leaf.ELEMENT if array.size == self.x[0].size else Leaf.ROW if array.size > 1 else Leaf.WHOLE
        return Symbol(leaf, content=array, length=self.length)


def _evaluate(context: Context, result: Symbol, rows: int, target: Array, divisor: float = 1) -> list[Launch]:
    """If the result is a sum, the target has room either for each row's sum or for the sum of all."""
    code, length = (trace := Trace(result)).code(), result.length
    piece = length if len(code.stages) > 1 else min(length, _PIECE)  # A sum that is used again needs its whole row.
    if code.ends_in_a_sum and (count := rows * ceil_div(length, piece)) > target.size:
        partial_sums = Symbol(Leaf.ELEMENT, content=context.memory.scratch(count), length=count // target.size)
        first = _evaluate(context, result, rows, partial_sums.content)
        return first + _evaluate(context, partial_sums.sum(), target.size, target, divisor)
    job = jobs.Evaluate(rows, length, piece, divisor, context.constants(trace.numbers), target, *trace.inputs)
    return [context.backend.evaluate(code, job)]


@binds(ops.WindowFormula)
class WindowFormulaBinder(Binder):
    """For each mean over a window, the terms are stored and average pooling runs on them."""

    name = "formula"
    op: ops.WindowFormula

    @classmethod
    def saved_for_backward(cls, op: ops.WindowFormula, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1, tops=1)

    def forward(self) -> list[Launch]:
        return self.bind(lambda formula: formula.forward())

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        return self.bind(lambda formula: formula.backward(dy, dx, fused))

    def bind(self, direction: Callable[[FormulaBinder], list[Launch]]) -> list[Launch]:
        pooling: list[Launch] = []  # Tracing the formula adds to it.

        def window_mean(terms: Symbol) -> Symbol:
            stored, means = (self.context.memory.scratch(*self.y.shape, dtype=self.y.dtype) for _ in range(2))
            pooling.extend(_evaluate(self.context, terms, 1, stored))
            pooling.extend(PoolBinder(self.context, ops.Pool(self.op.window, average=True), [stored], means).forward())
            return Symbol(Leaf.ELEMENT, content=means, length=means.size)

        last = direction(FormulaBinder(self.context, self.op.formula(window_mean), self.x, self.y))
        return pooling + last


@binds(ops.ScaledFormula)
class ScaledFormulaBinder(Binder):
    name = "formula"
    op: ops.ScaledFormula

    @classmethod
    def saved_for_backward(cls, op: ops.ScaledFormula, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        context = self.context
        unscaled = context.memory.keep(*self.y.shape, dtype=self.y.dtype) if context.backward else self.y
        self.formula = FormulaBinder(context, self.op.formula, self.x, unscaled)
        self.scale = FusionBinder(context, ops.Fusion(affine=self.op.affine), [unscaled], self.y)
        self.prepare = self.scale.prepare
        return self.formula.forward() + self.scale.forward()

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        d_unscaled = None if dx[0] is None else self.context.memory.scratch(*dy.shape, dtype=dy.dtype)
        return self.scale.backward(dy, [d_unscaled], fused) + self.formula.backward(d_unscaled, dx, fused)

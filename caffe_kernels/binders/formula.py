"""The kinds of Formula. Each result is one pass over memory."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from caffe_core import Array
from caffe_core.ops import Formula, Fusion, Pool, RowFormula, ScaledFormula, SumFormula, WindowFormula
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, as_rows
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.binders.pooling import PoolBinder
from caffe_kernels.sizes import ceil_div
from caffe_kernels.symbols import Leaf, Symbol, Trace

_PIECE = 2048  # elements


class FormulaBinder(Binder):
    name = "formula"
    op: Formula

    @classmethod
    def layout(cls, op: Any) -> Layout | None:
        return None

    @classmethod
    def saved_for_backward(cls, op: Formula, fused: BackwardFusion) -> SavedForBackward:
        dy, y, *xs = (Symbol(Leaf.ELEMENT, content=number, length=1) for number in range(-1, op.bottoms + 1))
        read = Trace(*(op.gradient(index, xs, y, dy) for index in range(op.bottoms))).inputs
        return SavedForBackward(bottoms=max(0, *read), tops=0 in read)

    @property
    def length(self) -> int:
        return self.x[0].size

    def forward(self) -> list[Launch]:
        return self.evaluate(self.op.value(*map(self.symbol, self.x)), self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        terms = [*map(self.symbol, self.x)], self.symbol(self.y), self.flowing(dy)
        wanted = [(index, diff) for index, diff in enumerate(dx) if diff is not None]
        return [each for index, diff in wanted for each in self.evaluate(self.op.gradient(index, *terms), diff)]

    def flowing(self, dy: Array) -> Symbol:
        return self.symbol(dy)

    def symbol(self, array: Array) -> Symbol:
        return _symbol(array, self.x[0].size, self.length)

    def evaluate(self, result: Symbol, target: Array) -> list[Launch]:
        return _evaluate(self.context, result, self.x[0].size // self.length, target)


def apply(context: Context, function: Callable[..., Symbol], target: Array, *arrays: Array) -> list[Launch]:
    """target = function(*arrays), along rows that are the target's last axis."""
    rows, length = as_rows(target)
    return _evaluate(context, function(*(_symbol(each, target.size, length) for each in arrays)), rows, target)


def _symbol(array: Array, elements: int, length: int) -> Symbol:
    leaf = Leaf.ELEMENT if array.size == elements else Leaf.ROW if array.size > 1 else Leaf.WHOLE
    return Symbol(leaf, content=array, length=length)


def _evaluate(context: Context, result: Symbol, rows: int, target: Array, divisor: float = 1) -> list[Launch]:
    """If the result is a sum, the target may be for each row's or for that of all."""
    code, length = (trace := Trace(result)).code(), result.length
    piece = length if len(code.stages) > 1 else min(length, _PIECE)
    if code.ends_in_a_sum and (count := rows * ceil_div(length, piece)) > target.size:
        terms = Symbol(Leaf.ELEMENT, content=context.memory.scratch(count), length=count // target.size)
        first = _evaluate(context, result, rows, terms.content)
        return first + _evaluate(context, terms.sum(), target.size, target, divisor)
    job = jobs.Evaluate(rows, length, piece, divisor, context.numbers(trace.numbers), target, *trace.inputs)
    return [context.backend.evaluate(code, job)]


class RowFormulaBinder(FormulaBinder):
    op: RowFormula

    @classmethod
    def layout(cls, op: RowFormula) -> Layout | None:
        return Layout.NCHW

    @property
    def length(self) -> int:
        return self.op.length


class SumFormulaBinder(RowFormulaBinder):
    op: SumFormula

    def forward(self) -> list[Launch]:
        terms = self.op.value(*map(self.symbol, self.x))
        return _evaluate(self.context, terms.sum(), self.x[0].size // self.length, self.y, self.op.divisor)

    def flowing(self, dy: Array) -> Symbol:
        return self.symbol(dy) / self.op.divisor


class WindowFormulaBinder(Binder):
    """What is averaged is stored first, and pooled."""

    name = "formula"
    op: WindowFormula

    @classmethod
    def saved_for_backward(cls, op: WindowFormula, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1, tops=1)

    def forward(self) -> list[Launch]:
        # The formula must hold this binder weakly, or the cycle would keep a dropped plan's buffers.
        mean = functools.partial(WindowFormulaBinder.mean, weakref.proxy(self))
        self.formula = FormulaBinder(self.context, self.op.formula(mean), self.x, self.y)
        self.pooling: list[Launch] = []
        last = self.formula.forward()
        return self.pooling + last

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        self.pooling = []
        last = self.formula.backward(dy, dx, fused)
        return self.pooling + last

    def mean(self, terms: Symbol) -> Symbol:
        stored, means = (self.context.memory.scratch(*self.y.shape, dtype=self.y.dtype) for _ in range(2))
        self.pooling += self.formula.evaluate(terms, stored)
        self.pooling += PoolBinder(self.context, Pool(self.op.window, average=True), [stored], means).forward()
        return self.formula.symbol(means)


class ScaledFormulaBinder(Binder):
    name = "formula"
    op: ScaledFormula

    @classmethod
    def saved_for_backward(cls, op: ScaledFormula, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        context = self.context
        between = context.memory.keep(*self.y.shape, dtype=self.y.dtype) if context.backward else self.y
        self.formula = RowFormulaBinder(context, self.op.formula, self.x, between)
        self.scaling = FusionBinder(context, Fusion(affine=self.op.affine), [between], self.y)
        self.prepare = self.scaling.prepare
        return self.formula.forward() + self.scaling.forward()

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        between = None if dx[0] is None else self.context.memory.scratch(*dy.shape, dtype=dy.dtype)
        return self.scaling.backward(dy, [between], fused) + self.formula.backward(between, dx, fused)

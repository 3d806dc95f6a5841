"""The kinds of Formula. Each result is one pass over memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array
from caffe_core.ops import Chain, Formula, Pool, Rescaled, RowFormula, Total, WindowFormula
from caffe_kernels import jobs
from caffe_kernels.backend import Launch, table
from caffe_kernels.binders.base import Binder, Layout, Relay, Rereads
from caffe_kernels.binders.chain import ChainBinder
from caffe_kernels.binders.pooling import PoolBinder
from caffe_kernels.jobs import Opcode
from caffe_kernels.sizes import ceil_div
from caffe_kernels.symbols import Symbol, Traced

_PIECE = 2048  # elements


class FormulaBinder(Binder):
    name = "formula"
    op: Formula
    dy_opcode = Opcode.INPUT

    @classmethod
    def layout(cls, op: Any) -> Layout | None:
        return None

    @classmethod
    def rereads(cls, op: Formula, relay: Relay) -> Rereads:
        dy, y, *xs = (Symbol(Opcode.INPUT, content=number, length=1) for number in range(-1, op.bottoms + 1))
        read = {each for index in range(op.bottoms) for each in Traced.of(op.gradient(index, xs, y, dy)).inputs}
        return Rereads(bottoms=max(0, *read), tops=0 in read)

    @property
    def length(self) -> int:
        return self.x[0].size

    def forward(self) -> list[Launch]:
        return self.evaluate(self.op.value(*map(self.symbol, self.x)), self.y)

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        terms = [*map(self.symbol, self.x)], self.symbol(self.y), Symbol(self.dy_opcode, content=dy, length=self.length)
        wanted = [(index, diff) for index, diff in enumerate(dx) if diff is not None]
        return [each for index, diff in wanted for each in self.evaluate(self.op.gradient(index, *terms), diff)]

    def symbol(self, array: Array) -> Symbol:
        return Symbol(Opcode.INPUT, content=array, length=self.length)

    def evaluate(self, result: Symbol, target: Array) -> list[Launch]:
        (instructions, inputs), rows, length = Traced.of(result), self.x[0].size // self.length, result.length
        has_inner_sums = any(opcode == Opcode.SUM for opcode, *_ in instructions[:-1])
        piece = length if has_inner_sums else min(length, _PIECE)
        if result.opcode == Opcode.SUM and piece < length:
            partials = self.context.memory.scratch(rows, ceil_div(length, piece))
            rest = self.evaluate(Symbol(Opcode.INPUT, content=partials, length=partials.shape[1]).sum(), target)
        else:
            partials, rest = target, []
        program = len(instructions), table(self.context.memory, instructions, np.float32)
        return [self.launch(jobs.Evaluate(rows, length, piece, *program, partials, *inputs)), *rest]


class RowFormulaBinder(FormulaBinder):
    op: RowFormula

    @classmethod
    def layout(cls, op: RowFormula) -> Layout | None:
        return Layout.NCHW

    @property
    def length(self) -> int:
        return self.op.length


class TotalBinder(RowFormulaBinder):
    op: Total
    dy_opcode = Opcode.ROW_INPUT

    def forward(self) -> list[Launch]:
        return self.evaluate(self.op.value(*map(self.symbol, self.x)).sum(), self.y)


class WindowFormulaBinder(Binder):
    """What is averaged is stored first, and pooled."""

    name = "formula"
    op: WindowFormula

    @classmethod
    def rereads(cls, op: WindowFormula, relay: Relay) -> Rereads:
        return Rereads(bottoms=1, tops=1)

    def forward(self) -> list[Launch]:
        self.formula = FormulaBinder(self.context, self.op.formula(self.mean), self.x, self.y)
        self.pooling: list[Launch] = []
        last = self.formula.forward()
        return self.pooling + last

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        self.pooling = []
        last = self.formula.backward(dy, dx, relay)
        return self.pooling + last

    def mean(self, terms: Symbol) -> Symbol:
        stored, means = (self.context.memory.scratch(*self.y.shape, dtype=self.y.dtype) for _ in range(2))
        self.pooling += self.formula.evaluate(terms, stored)
        self.pooling += PoolBinder(self.context, Pool(self.op.window, average=True), [stored], means).forward()
        return self.formula.symbol(means)


class RescaledBinder(Binder):
    name = "formula"
    op: Rescaled

    @classmethod
    def rereads(cls, op: Rescaled, relay: Relay) -> Rereads:
        return Rereads(bottoms=1)

    def forward(self) -> list[Launch]:
        context = self.context
        between = context.memory.keep(*self.y.shape, dtype=self.y.dtype) if context.backward else self.y
        self.formula = RowFormulaBinder(context, self.op.formula, self.x, between)
        self.scaling = ChainBinder(context, Chain(affine=self.op.affine), [between], self.y)
        self.prepare = self.scaling.prepare
        return self.formula.forward() + self.scaling.forward()

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        between = None if dx[0] is None else self.context.memory.scratch(*dy.shape, dtype=dy.dtype)
        return self.scaling.backward(dy, [between], relay) + self.formula.backward(between, dx, relay)

"""A Formula as one pass: running its functions on symbols gives the instructions of an Evaluate job."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from caffe_core import Array, caffe_copy
from caffe_core.ops import Formula
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import Binder, Layout, Relay, Rereads, as_any_rows
from caffe_kernels.jobs import ABSENT, Opcode

_OPCODES: dict[np.ufunc, Opcode] = {
    np.add: Opcode.ADD,
    np.subtract: Opcode.SUBTRACT,
    np.multiply: Opcode.MULTIPLY,
    np.divide: Opcode.DIVIDE,
    np.maximum: Opcode.MAXIMUM,
    np.minimum: Opcode.MINIMUM,
    np.greater: Opcode.GREATER,
    np.greater_equal: Opcode.NOT_BELOW,
    np.exp: Opcode.EXP,
    np.tanh: Opcode.TANH,
}
_REWRITES: dict[np.ufunc, Callable[..., Any]] = {
    np.negative: lambda a: a * -1,
    np.absolute: lambda a: np.maximum(a, 0 - a),
    np.less: lambda a, b: np.greater(b, a),
    np.less_equal: lambda a, b: np.greater_equal(b, a),
    np.equal: lambda a, b: (a >= b) * (a <= b),
    np.logical_and: np.multiply,
    np.power: lambda a, count: functools.reduce(np.multiply, [a] * int(count)),
    np.sign: lambda a: (a > 0) - (a < 0),
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """The result of an instruction, which it adds to a program."""

    def __init__(self, program: list[tuple[float, ...]], opcode: Opcode, first: float, second: float = 0) -> None:
        self.program, self.slot = program, len(program)
        program.append((opcode, first, second))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Symbol":
        if ufunc in _REWRITES:
            return _REWRITES[ufunc](*operands)
        symbols = [each if isinstance(each, Symbol) else Symbol(self.program, Opcode.NUMBER, each) for each in operands]
        return Symbol(self.program, _OPCODES[ufunc], symbols[0].slot, symbols[-1].slot)


class Traced(NamedTuple):
    program: list[tuple[float, ...]]
    read: set[int]  # the inputs that it does not ignore

    @classmethod
    def of(cls, function: Callable[..., Any], inputs: int) -> "Traced":
        program: list[tuple[float, ...]] = []
        last = function(*map(functools.partial(Symbol, program, Opcode.INPUT), range(inputs))).slot
        assert last < jobs.MOST_INSTRUCTIONS
        operands = {slot for opcode, *slots in program if opcode > Opcode.NUMBER for slot in slots}
        return cls(program[: last + 1], set(range(inputs)) & (operands | {last}))

    @classmethod
    def gradient(cls, op: Formula, index: int) -> "Traced":
        """Its inputs are dy, y and the bottoms."""
        return cls.of(lambda dy, y, *xs: dy * op.slope(index, xs, y), 2 + op.bottoms)


class FormulaBinder(Binder):
    name = "formula"
    op: Formula

    @classmethod
    def layout(cls, op: Formula) -> Layout | None:
        return None

    @classmethod
    def rereads(cls, op: Formula, relay: Relay) -> Rereads:
        read = {0}.union(*(Traced.gradient(op, index).read for index in range(op.bottoms)))
        return Rereads(bottoms=max(max(read) - 1, 0), tops=1 in read)

    def forward(self) -> list[Launch]:
        return [self.evaluate(Traced.of(self.op.value, len(self.x)), self.x, self.y)]

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        return [
            self.evaluate(Traced.gradient(self.op, index), [dy, self.y, *self.x], each)
            for index, each in enumerate(dx)
            if each is not None
        ]

    def evaluate(self, traced: Traced, inputs: Sequence[Array], result: Array) -> Launch:
        a, b, c, d, e = (inputs[index] if index in traced.read else ABSENT for index in range(5))
        caffe_copy(np.array(traced.program), instructions := self.context.memory.keep(len(traced.program), 3))
        return self.launch(jobs.Evaluate(*as_any_rows(result), len(instructions), instructions, a, b, c, d, e, result))

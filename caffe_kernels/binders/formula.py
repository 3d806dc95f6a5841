"""A Formula as one pass: running its functions on symbols gives the instructions of an Evaluate job."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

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
}
_REWRITES: dict[np.ufunc, Callable[..., Any]] = {
    np.negative: lambda a: a * -1,
    np.absolute: lambda a: np.maximum(a, 0 - a),
    np.less: lambda a, b: np.greater(b, a),
    np.less_equal: lambda a, b: np.greater_equal(b, a),
    np.equal: lambda a, b: (a >= b) * (a <= b),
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


class FormulaBinder(Binder):
    name = "formula"
    op: Formula

    @classmethod
    def layout(cls, op: Formula) -> Layout | None:
        return None

    @classmethod
    def rereads(cls, op: Formula, relay: Relay) -> Rereads:
        return Rereads(bottoms=1, top=True)

    def forward(self) -> list[Launch]:
        return [self.evaluate(self.op.value, self.x, self.y)]

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        return [self.evaluate(lambda x, y, dy: dy * self.op.slope(x, y), [self.x[0], self.y, dy], dx[0])]

    def evaluate(self, function: Callable[..., Any], inputs: Sequence[Array], result: Array) -> Launch:
        program: list[tuple[float, ...]] = []
        last = function(*map(functools.partial(Symbol, program, Opcode.INPUT), range(len(inputs)))).slot
        assert last < jobs.MOST_INSTRUCTIONS
        # An input that the formula ignores is not read.
        read = {slot for opcode, *slots in program if opcode > Opcode.NUMBER for slot in slots} | {last}
        a, b, c = (inputs[index] if index < len(inputs) and index in read else ABSENT for index in range(3))
        caffe_copy(np.array(program), instructions := self.context.memory.keep(len(program), 3))
        return self.launch(jobs.Evaluate(*as_any_rows(result), last + 1, instructions, a, b, c, result))

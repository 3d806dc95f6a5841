"""Running a formula's functions on symbols, which gives the instructions of an Evaluate job."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from caffe_kernels.jobs import Opcode


def _power(base: "Symbol", exponent: float) -> Any:
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent % 1 == 0:
        return math.prod([base] * (int(exponent) - 1), start=base)
    if exponent == 0.75:
        return (root := np.sqrt(base)) * np.sqrt(root)
    return np.sqrt(base) if exponent == 0.5 else np.exp(exponent * np.log(base))


def _log1p(small: "Symbol") -> Any:
    rounded = 1 + small
    return np.log(rounded) + (small - (rounded - 1)) / rounded


_OPCODES: dict[np.ufunc, Opcode] = {
    np.add: Opcode.ADD,
    np.subtract: Opcode.SUBTRACT,
    np.multiply: Opcode.MULTIPLY,
    np.divide: Opcode.DIVIDE,
    np.maximum: Opcode.MAXIMUM,
    np.minimum: Opcode.MINIMUM,
    np.greater: Opcode.GREATER,
    np.greater_equal: Opcode.NOT_BELOW,
    np.sqrt: Opcode.SQRT,
    np.exp: Opcode.EXP,
    np.log: Opcode.LOG,
    np.tanh: Opcode.TANH,
}
_REWRITES: dict[np.ufunc, Callable[..., Any]] = {
    np.negative: lambda a: a * -1,
    np.absolute: lambda a: np.maximum(a, 0 - a),
    np.less: lambda a, b: np.greater(b, a),
    np.less_equal: lambda a, b: np.greater_equal(b, a),
    np.equal: lambda a, b: (a >= b) * (a <= b),
    np.logical_and: np.multiply,
    np.power: _power,
    np.log1p: _log1p,
    np.sign: lambda a: (a > 0) - (a < 0),
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Rows of `length` values yet to be worked out. One without operands stands for its `content`."""

    def __init__(self, opcode: Opcode, *operands: "Symbol", content: Any = None, length: int = 0) -> None:
        self.opcode, self.operands, self.content = opcode, operands, content
        self.length: int = max([length, *(each.length for each in operands)])
        inherited = opcode != Opcode.SUM and any(each.varies for each in operands)
        self.varies: bool = opcode == Opcode.INPUT or inherited  # along a row

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "Symbol":
        if ufunc in _REWRITES:
            return _REWRITES[ufunc](*operands)
        symbols = (each if isinstance(each, Symbol) else Symbol(Opcode.NUMBER, content=each) for each in operands)
        return Symbol(_OPCODES[ufunc], *symbols)

    def sum(self, **along_the_row: object) -> "Symbol":
        return Symbol(Opcode.SUM, self)

    def mean(self, **along_the_row: object) -> "Symbol":
        return self.sum() / self.length

    def needs(self, known: set[int]) -> Iterator["Symbol"]:
        """Itself, after what it is made of. Those whose ids are `known` are left out, and the rest added to them."""
        if id(self) not in known:
            known.add(id(self))
            for operand in self.operands:
                yield from operand.needs(known)
            yield self


class Traced(NamedTuple):
    instructions: list[tuple[float, ...]]
    inputs: list[Any]  # the contents of those that are read

    @classmethod
    def of(cls, result: Symbol) -> "Traced":
        """Each sum ends a stage, and a stage works out again all that it needs but earlier sums."""
        symbols = list(result.needs(set()))
        inputs = [each for each in symbols if each.opcode in (Opcode.INPUT, Opcode.ROW_INPUT)]
        numbers = {id(each): index for index, each in enumerate(inputs)}
        instructions: list[tuple[float, ...]] = []
        sums: dict[int, int] = {}
        for last in (each for each in symbols if each.opcode == Opcode.SUM or each is result):
            slots = dict(sums)
            for symbol in last.needs(set(sums)):
                operands = [slots[id(each)] for each in symbol.operands] or [numbers.get(id(symbol), symbol.content)]
                slots[id(symbol)] = len(instructions)
                instructions.append((symbol.opcode, operands[0], operands[-1] if symbol.operands else 0, symbol.varies))
            sums[id(last)] = slots[id(last)]
        return cls(instructions, [each.content for each in inputs])

"""Tracing: a layer's NumPy formula is run on symbols, which gives instructions that a back end compiles."""

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Leaf(enum.Enum):
    """The operands that are read and not computed."""

    ELEMENT = "an element of an input"
    ROW = "an input with one value for each row"
    WHOLE = "an input of one value"
    NUMBER = "a constant in the formula"
    SUM = "a sum along the row, from an earlier stage"


Operation: TypeAlias = Callable[..., Any] | Leaf  # a ufunc, or np.where


def _power(base: "Symbol", exponent: float) -> Any:
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent % 1 == 0:
        return math.prod([base] * (int(exponent) - 1), start=base)
    if exponent == 0.75:
        return (root := np.sqrt(base)) * np.sqrt(root)
    return np.sqrt(base) if exponent == 0.5 else np.exp(exponent * np.log(base))


def _log1p(small: "Symbol") -> Any:
    """The second term restores what rounding 1 + small has lost."""
    rounded = 1 + small
    return np.log(rounded) + (small - (rounded - 1)) / rounded


_REWRITES: dict[Operation, Callable[..., Any]] = {
    np.negative: lambda a: a * -1,
    np.less: lambda a, b: np.greater(b, a),
    np.less_equal: lambda a, b: np.greater_equal(b, a),
    np.equal: lambda a, b: (a >= b) * (a <= b),
    np.logical_and: np.multiply,
    np.power: _power,
    np.log1p: _log1p,
    np.sign: lambda a: np.where(a > 0, 1, np.where(a < 0, -1, a)),
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for rows of `length` values. A leaf has no operands, and its `content` is an array or a number."""

    def __init__(self, operation: Operation, *operands: "Symbol", content: Any = None, length: int = 0) -> None:
        self.operation, self.operands, self.content = operation, operands, content
        self.length: int = max([length, *(each.length for each in operands)])
        inherited = operation is not Leaf.SUM and any(each.varies for each in operands)
        self.varies: bool = operation is Leaf.ELEMENT or inherited  # along a row

    def __array_function__(
        self, function: Callable[..., Any], types: object, operands: Any, keywords: object
    ) -> "Symbol":
        return self.__array_ufunc__(function, "__call__", *operands)

    def __array_ufunc__(self, ufunc: Callable[..., Any], method: str, *operands: Any) -> "Symbol":
        if ufunc in _REWRITES:
            return _REWRITES[ufunc](*operands)
        symbols = (each if isinstance(each, Symbol) else Symbol(Leaf.NUMBER, content=each) for each in operands)
        return Symbol(ufunc, *symbols)

    def sum(self, **along_the_row: object) -> "Symbol":
        """A value that is constant along the row counts once, as it would in a NumPy array of one column."""
        return Symbol(Leaf.SUM, self if self.varies else self / self.length)

    def mean(self, **along_the_row: object) -> "Symbol":
        return self.sum() / self.length


class Instruction(NamedTuple):
    operation: Operation
    operands: tuple[int, ...]  # earlier instructions, or a leaf's place among the inputs, the numbers or the sums
    varies: bool

    def spelled(self, spelling: Mapping[Operation, str]) -> str:
        return spelling[self.operation].format(*self.operands)


Stage: TypeAlias = tuple[Instruction, ...]  # one pass along a row; the last instruction gives its result


class Code(NamedTuple):
    """A traced formula. Its constants are kept apart, so that one kernel serves layers that differ only in those."""

    stages: tuple[Stage, ...]
    summed: int  # The results of this many stages, from the first on, are summed along the row.

    @property
    def ends_in_a_sum(self) -> bool:
        return self.summed == len(self.stages)


class Trace:
    """The graph behind some results. `inputs` has its arrays and `numbers` its constants, in the code's order."""

    def __init__(self, *results: Symbol, first: Iterable[Symbol] = ()) -> None:
        """The inputs in `first` get the first places, whether they are read or not."""
        self.results, symbols = results, list(_in_order([*first, *results], set(), into_sums=True))
        inputs = [each for each in symbols if each.operation in (Leaf.ELEMENT, Leaf.ROW, Leaf.WHOLE)]
        numbers = [each for each in symbols if each.operation is Leaf.NUMBER]
        self._sums = [each for each in symbols if each.operation is Leaf.SUM]
        self._places = {id(each): place for kind in (inputs, numbers, self._sums) for place, each in enumerate(kind)}
        self.inputs, self.numbers = ([each.content for each in kind] for kind in (inputs, numbers))

    def code(self) -> Code:
        """The sums come first, and then the results."""
        plain = [each for each in self.results if each.operation is not Leaf.SUM]
        ends = [each.operands[0] for each in self._sums] + plain
        return Code(tuple(map(self._stage, ends)), summed=len(self._sums))

    def _stage(self, result: Symbol) -> Stage:
        """A stage recomputes everything that it needs, except for the sums of earlier stages."""
        symbols = list(_in_order([result], set(), into_sums=False))
        slots = {id(each): slot for slot, each in enumerate(symbols)}

        def operands(symbol: Symbol) -> tuple[int, ...]:
            if isinstance(symbol.operation, Leaf):
                return (self._places[id(symbol)],)
            return tuple(slots[id(each)] for each in symbol.operands)

        return tuple(Instruction(each.operation, operands(each), each.varies) for each in symbols)


def _in_order(symbols: Iterable[Symbol], known: set[int], into_sums: bool) -> Iterator[Symbol]:
    """The symbols and their operands in topological order, each once."""
    for symbol in symbols:
        if id(symbol) not in known:
            known.add(id(symbol))
            if into_sums or symbol.operation is not Leaf.SUM:
                yield from _in_order(symbol.operands, known, into_sums)
            yield symbol

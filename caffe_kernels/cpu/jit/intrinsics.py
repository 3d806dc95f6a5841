"""The LLVM instructions behind each function of `language`, and behind the operators of vectors and pointers."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from caffe_kernels.cpu.jit import cook_toom, language
from caffe_kernels.cpu.jit.numba_internals import I64, LONGS, ConstexprType, PointerType, SizedType, register, represent
from caffe_kernels.cpu.jit.target import IS_X86, LANES

F32, I1, I32 = ir.FloatType(), ir.IntType(1), ir.IntType(32)
REGISTER, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)
_SUFFIX = f"v{LANES}f32"
_MANTISSA_BITS = INTEGERS([23] * LANES)


class VectorType(SizedType): ...


class MaskType(SizedType): ...


# These are arrays of registers, since LLVM makes poor code of one long vector whose length is no power of two.
represent(VectorType, lambda lanes: ir.ArrayType(REGISTER, lanes // LANES))
represent(MaskType, lambda lanes: ir.ArrayType(ir.VectorType(I1, LANES), lanes // LANES))


class Emitter:
    """An IR builder, `b`, with the types and the values of the arguments of the call that is being compiled."""

    def __init__(self, builder: Any, cast: Callable[..., Any], kinds: Sequence[Any], values: Sequence[Any]) -> None:
        self.b, self.cast, self.types, self.values = builder, cast, kinds, values
        self.lanes = _lanes_of(kinds)

    def integer(self, index: int) -> Any:
        return self.cast(self.values[index], self.types[index], types.int64)

    def registers(self, index: int) -> list[Any]:
        """An argument's registers. A scalar is broadcast to the width of the other arguments."""
        if isinstance(self.types[index], SizedType):
            return [self.b.extract_value(self.values[index], each) for each in range(self.lanes // LANES)]
        return [self.broadcast(self.cast(self.values[index], self.types[index], types.float32))] * (self.lanes // LANES)

    def pack(self, registers: Sequence[Any]) -> Any:
        array = ir.ArrayType(registers[0].type, len(registers))(ir.Undefined)
        for index, value in enumerate(registers):
            array = self.b.insert_value(array, value, index)
        return array

    def each(self, emit: Callable[..., Any]) -> Any:
        """Apply `emit` to the arguments, register by register."""
        return self.pack(list(map(emit, *map(self.registers, range(len(self.values))))))

    def register_at(self, index: int, offset: Any) -> Any:
        """A pointer to one register's floats, `offset` floats past a pointer argument."""
        return self.b.bitcast(self.b.gep(self.values[index], [offset]), REGISTER.as_pointer())

    def broadcast(self, scalar: Any) -> Any:
        zeros = ir.Constant(ir.VectorType(scalar.type, LANES), None)
        first = self.b.insert_element(zeros, scalar, I32(0))
        return self.b.shuffle_vector(first, zeros, INTEGERS(None))

    def intrinsic(self, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.b.module.globals.get(f"llvm.{name}") or ir.Function(self.b.module, kind, f"llvm.{name}")
        return self.b.call(function, arguments, **flags)

    def access(self, whole: Callable[[int, Any], Any], masked: Callable[[int, Any, Any], Any]) -> None:
        """Emit a load or a store of (pointer, count, ...), with a branch that skips the masks if all lanes are used."""
        starts, count = range(0, self.lanes, LANES), self.integer(1)
        pointers = [self.register_at(0, I64(start)) for start in starts]
        with self.b.if_else(self.b.icmp_signed(">=", count, I64(self.lanes)), likely=True) as (full, short):
            with full:
                for index, pointer in enumerate(pointers):
                    whole(index, pointer)
            with short:
                limit = self.broadcast(self.b.trunc(count, I32))
                for index, (start, pointer) in enumerate(zip(starts, pointers, strict=True)):
                    masked(index, pointer, self.b.icmp_signed("<", INTEGERS(list(range(start, start + LANES))), limit))


def _lanes_of(arguments: Sequence[Any]) -> int:
    return next((kind.size for kind in arguments if isinstance(kind, SizedType)), LANES)


def define(function: Any, result: Any, *classes: Any) -> Callable[[Callable[[Emitter], Any]], Any]:
    """Compile calls of `function`, on arguments of these classes, with the decorated function.

    `result` is a type, a class of type that takes the arguments' width, or None for the first argument's type.
    """

    def result_type(given: Sequence[Any]) -> Any:
        return given[0] if result is None else result(_lanes_of(given)) if isinstance(result, type) else result

    def decorate(emit: Callable[[Emitter], Any]) -> Any:
        register(function, classes, result_type, lambda *call: emit(Emitter(*call)))
        return emit

    return decorate


Pointer, Integer, Constant, Anything = PointerType, types.Integer, ConstexprType, types.Type


def _arithmetic(instruction: str) -> Callable[[Emitter], Any]:
    return lambda e: e.each(getattr(e.b, instruction))


def _elementwise(name: str) -> Callable[[Emitter], Any]:
    return lambda e: e.each(partial(e.intrinsic, f"{name}.{_SUFFIX}", REGISTER))


def _comparison(symbol: str) -> Callable[[Emitter], Any]:
    # As in IEEE and Python, only != is true of a NaN.
    return lambda e: e.each(partial(e.b.fcmp_unordered if symbol == "!=" else e.b.fcmp_ordered, symbol))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        define(_operator, VectorType, VectorType, Anything)(_arithmetic(_instruction))
        define(_operator, VectorType, types.Number, VectorType)(_arithmetic(_instruction))
for _operator, _symbol in {operator.gt: ">", operator.lt: "<", operator.eq: "==", operator.ne: "!="}.items():
    define(_operator, MaskType, VectorType, Anything)(_comparison(_symbol))

define(operator.or_, MaskType, MaskType, MaskType)(_arithmetic("or_"))
define(operator.add, None, Pointer, Integer)(lambda e: e.b.gep(e.values[0], [e.integer(1)]))
define(bool, types.boolean, Pointer)(lambda e: e.b.icmp_unsigned("!=", e.values[0], e.values[0].type(None)))
define(language.as_longs, LONGS, Pointer)(lambda e: e.b.bitcast(e.values[0], I64.as_pointer()))
define(language.longs_at, LONGS, Integer)(lambda e: e.b.inttoptr(e.integer(0), I64.as_pointer()))
define(int, types.int64, Constant)(lambda e: I64(e.lanes))
define(language.splat, VectorType, Anything)(lambda e: e.pack(e.registers(0)))
define(language.splat, VectorType, Anything, Constant)(lambda e: e.pack(e.registers(0)))
define(language.select, VectorType, MaskType, Anything, Anything)(lambda e: e.each(e.b.select))
define(language.fabs, VectorType, VectorType)(_elementwise("fabs"))
define(language.sqrt, VectorType, VectorType)(_elementwise("sqrt"))
define(language.fma, VectorType, VectorType, Anything, Anything)(_elementwise("fmuladd"))
define(language.load_acquire, types.int64, Pointer)(lambda e: e.b.load_atomic(e.values[0], "acquire", 8))
define(language.fetch_add, types.int64, Pointer, Integer)(lambda e: e.b.atomic_rmw("add", *e.values, "acq_rel"))


@define(language.any_lane, types.boolean, MaskType)
def _any_lane(e: Emitter) -> Any:
    return e.intrinsic(f"vector.reduce.or.v{LANES}i1", I1, reduce(e.b.or_, e.registers(0)))


@define(language.pow2_from_low_bits, VectorType, VectorType)
def _to_exponent(e: Emitter) -> Any:
    return e.each(lambda value: e.b.bitcast(e.b.shl(e.b.bitcast(value, INTEGERS), _MANTISSA_BITS), REGISTER))


@define(language.exponent_of, VectorType, VectorType)
def _exponent_of(e: Emitter) -> Any:
    return e.each(lambda value: e.b.sitofp(e.b.lshr(e.b.bitcast(value, INTEGERS), _MANTISSA_BITS), REGISTER))


@define(language.reduce_add, types.float32, VectorType)
def _reduce_add(e: Emitter) -> Any:
    lanes = reduce(e.b.fadd, e.registers(0))
    return e.intrinsic(f"vector.reduce.fadd.{_SUFFIX}", F32, F32(0), lanes, fastmath=("reassoc",))


@define(language.load, VectorType, Pointer, Integer)
@define(language.load, VectorType, Pointer, Integer, Constant)
def _load(e: Emitter) -> Any:
    with e.b.goto_entry_block():
        cells = [e.b.alloca(REGISTER) for _ in range(e.lanes // LANES)]

    def masked(index: int, pointer: Any, mask: Any) -> None:
        value = e.intrinsic(f"masked.load.{_SUFFIX}.p0", REGISTER, pointer, I32(4), mask, REGISTER(None))
        e.b.store(value, cells[index])

    e.access(lambda index, pointer: e.b.store(e.b.load(pointer, align=4), cells[index]), masked)
    return e.pack([e.b.load(cell) for cell in cells])


@define(language.store, types.void, Pointer, Integer, VectorType)
def _store(e: Emitter) -> None:
    values = e.registers(2)

    def masked(index: int, pointer: Any, mask: Any) -> None:
        e.intrinsic(f"masked.store.{_SUFFIX}.p0", ir.VoidType(), values[index], pointer, I32(4), mask)

    e.access(lambda index, pointer: e.b.store(values[index], pointer, align=4), masked)


@define(language.transpose_square, types.void, Pointer, Integer, Pointer, Integer)
def _transpose_square(e: Emitter) -> None:
    """Interleaving the two halves of the rows, log₂(LANES) times over, transposes them."""

    def row(argument: int, index: int) -> Any:
        return e.register_at(argument, e.b.mul(e.integer(argument + 1), I64(index)))

    half, rows = LANES // 2, [e.b.load(row(0, index), align=4) for index in range(LANES)]
    orders = [INTEGERS([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [e.b.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders]
    for index, value in enumerate(rows):
        e.b.store(value, row(2, index), align=4)


@define(language.transform, types.void, Constant, Constant, Pointer, Integer, Integer, Pointer, Integer, Integer)
def _transform(e: Emitter) -> None:
    matrix = cook_toom.matrix(e.types[0].size, e.types[1].size)

    def cell(argument: int, i: int, j: int) -> Any:
        down, across = e.b.mul(e.integer(argument + 1), I64(i)), e.b.mul(e.integer(argument + 2), I64(j))
        return e.register_at(argument, e.b.add(down, across))

    def combination(weights: Sequence[float], values: Sequence[Any]) -> Any:
        terms = [(float(np.float32(weight)), value) for weight, value in zip(weights, values, strict=True) if weight]
        (weight, value), *others = sorted(terms, key=lambda term: term[0] != 1)  # A first weight of 1 costs nothing.
        result = e.b.fmul(REGISTER([weight] * LANES), value)
        for weight, value in others:
            result = e.intrinsic(f"fmuladd.{_SUFFIX}", REGISTER, REGISTER([weight] * LANES), value, result)
        return result

    side, columns = range(matrix.shape[1]), []
    for j in side:
        column = [e.b.load(cell(2, i, j), align=4) for i in side]
        columns.append([combination(weights, column) for weights in matrix])
    for i, row in enumerate(zip(*columns, strict=True)):
        for j, weights in enumerate(matrix):
            e.b.store(combination(weights, row), cell(5, i, j), align=4)


@define(language.prefetch, types.void, Pointer)
def _prefetch(e: Emitter) -> None:
    e.intrinsic("prefetch.p0", ir.VoidType(), e.values[0], I32(0), I32(2), I32(1))  # for reading, into L2, as data


@define(language.pause, types.void)
def _pause(e: Emitter) -> None:
    if IS_X86:
        e.intrinsic("x86.sse2.pause", ir.VoidType())


@define(language.call, types.void, Integer, Integer, Integer, Integer, Pointer)
def _call(e: Emitter) -> None:
    arguments = [*map(e.integer, range(1, 4)), e.values[4]]
    kind = ir.FunctionType(I64, [argument.type for argument in arguments])
    e.b.call(e.b.inttoptr(e.integer(0), kind.as_pointer()), arguments)

"""The Numba types and the LLVM instructions behind each word of `language`."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, typeof_impl

from caffe_kernels.cpu.conv import cook_toom
from caffe_kernels.cpu.jit import language
from caffe_kernels.cpu.jit.target import IS_X86, LANES

F32, I1, I32, I64 = ir.FloatType(), ir.IntType(1), ir.IntType(32), ir.IntType(64)
REGISTER = ir.VectorType(F32, LANES)
_SUFFIX = f"v{LANES}f32"
FLOATS, LONGS = types.CPointer(types.float32), types.CPointer(types.int64)


class _Laned(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"{type(self).__name__}{lanes}")


class VectorType(_Laned): ...


class MaskType(_Laned): ...


class WidthType(_Laned): ...


def _represent(kind: type[_Laned], as_llvm: Callable[[int], Any]) -> None:
    register_model(kind)(lambda manager, own: models.PrimitiveModel(manager, own, as_llvm(own.lanes)))


# An array of registers, since LLVM makes poor code of one long vector whose length is no power of two.
_represent(VectorType, lambda lanes: ir.ArrayType(REGISTER, lanes // LANES))
_represent(MaskType, lambda lanes: ir.ArrayType(ir.VectorType(I1, LANES), lanes // LANES))
_represent(WidthType, lambda lanes: I64)
typeof_impl.register(language.Width)(lambda width, context: WidthType(int(width)))


class Emitter:
    """An IR builder, with the arguments of the word being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
        self.context, self.b, self.types, self.values = context, builder, signature.args, values
        self.lanes = _lanes_of(self.types)

    def integer(self, index: int) -> Any:
        return self.context.cast(self.b, self.values[index], self.types[index], types.int64)

    def registers(self, index: int) -> list[Any]:
        if isinstance(self.types[index], _Laned):
            return cgutils.unpack_tuple(self.b, self.values[index])
        scalar = self.context.cast(self.b, self.values[index], self.types[index], types.float32)
        return [self.broadcast(scalar)] * (self.lanes // LANES)

    def each(self, emit: Callable[..., Any]) -> Any:
        """Apply `emit` to the arguments, register by register."""
        return cgutils.pack_array(self.b, list(map(emit, *map(self.registers, range(len(self.values))))))

    def broadcast(self, scalar: Any) -> Any:
        zeros = ir.Constant(ir.VectorType(scalar.type, LANES), None)
        first = self.b.insert_element(zeros, scalar, I32(0))
        return self.b.shuffle_vector(first, zeros, ir.Constant(ir.VectorType(I32, LANES), None))

    def intrinsic(self, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.b.module, kind, f"llvm.{name}")
        return self.b.call(function, arguments, **flags)

    def access(self, whole: Callable[[int, Any], Any], masked: Callable[[int, Any, Any], Any]) -> None:
        """Touch each register's memory from argument 0 on, for as many lanes as argument 1 says."""
        starts, count = range(0, self.lanes, LANES), self.integer(1)
        pointers = [self.b.bitcast(self.b.gep(self.values[0], [I64(start)]), REGISTER.as_pointer()) for start in starts]
        with self.b.if_else(self.b.icmp_signed(">=", count, I64(self.lanes)), likely=True) as (full, short):
            with full:
                for index, pointer in enumerate(pointers):
                    whole(index, pointer)
            with short:
                limit = self.broadcast(self.b.trunc(count, I32))
                for index, (start, pointer) in enumerate(zip(starts, pointers, strict=True)):
                    numbers = ir.Constant(ir.VectorType(I32, LANES), list(range(start, start + LANES)))
                    masked(index, pointer, self.b.icmp_signed("<", numbers, limit))


def _lanes_of(arguments: Sequence[Any]) -> int:
    return next((kind.lanes for kind in arguments if isinstance(kind, _Laned)), 1)


def word(function: Any, result: Any, *arguments: Any) -> Callable[[Callable[[Emitter], Any]], None]:
    """Compile `function`, for arguments of these classes, by the decorated emitter."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, given: Sequence[Any], keywords: Any) -> Any:
            if len(given) != len(arguments) or not all(map(isinstance, given, arguments)):
                return None
            returned = given[0] if result is None else result(_lanes_of(given)) if isinstance(result, type) else result
            return returned(*map(types.unliteral, given))

    def decorate(emit: Callable[[Emitter], Any]) -> None:
        def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
            value = emit(Emitter(context, builder, signature, values))
            return context.get_dummy_value() if result is types.void else value

        infer_global(function)(Typing)
        lower_builtin(function, *arguments)(lower)

    return decorate


Pointer, Integer, Anything = types.CPointer, types.Integer, types.Type


def _arithmetic(instruction: str) -> Callable[[Emitter], Any]:
    return lambda e: e.each(getattr(e.b, instruction))


def _intrinsic(name: str) -> Callable[[Emitter], Any]:
    return lambda e: e.each(partial(e.intrinsic, f"{name}.{_SUFFIX}", REGISTER))


def _comparison(symbol: str) -> Callable[[Emitter], Any]:
    # As in IEEE and Python, only != is true of a NaN.
    return lambda e: e.each(partial(e.b.fcmp_unordered if symbol == "!=" else e.b.fcmp_ordered, symbol))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        word(_operator, VectorType, VectorType, Anything)(_arithmetic(_instruction))
for _operator, _symbol in {operator.gt: ">", operator.lt: "<", operator.eq: "==", operator.ne: "!="}.items():
    word(_operator, MaskType, VectorType, Anything)(_comparison(_symbol))

word(operator.or_, MaskType, MaskType, MaskType)(_arithmetic("or_"))
word(operator.add, None, Pointer, Integer)(lambda e: e.b.gep(e.values[0], [e.integer(1)]))
word(bool, types.boolean, Pointer)(lambda e: cgutils.is_not_null(e.b, e.values[0]))
word(language.as_longs, LONGS, Pointer)(lambda e: e.b.bitcast(e.values[0], I64.as_pointer()))
word(language.longs_at, LONGS, Integer)(lambda e: e.b.inttoptr(e.integer(0), I64.as_pointer()))
word(language.lanes, types.int64, WidthType)(lambda e: I64(e.lanes))
word(language.splat, VectorType, Anything, WidthType)(lambda e: cgutils.pack_array(e.b, e.registers(0)))
word(language.select, VectorType, MaskType, Anything, VectorType)(lambda e: e.each(e.b.select))
word(language.absolute, VectorType, VectorType)(_intrinsic("fabs"))
word(language.sqrt, VectorType, VectorType)(_intrinsic("sqrt"))
word(language.fma, VectorType, VectorType, Anything, Anything)(_intrinsic("fmuladd"))


@word(language.any_lane, types.boolean, MaskType)
def _any_lane(e: Emitter) -> Any:
    return e.intrinsic(f"vector.reduce.or.v{LANES}i1", I1, reduce(e.b.or_, e.registers(0)))


@word(language.into_exponent, VectorType, VectorType)
def _into_exponent(e: Emitter) -> Any:
    bits = ir.VectorType(I32, LANES)
    return e.each(lambda value: e.b.bitcast(e.b.shl(e.b.bitcast(value, bits), bits([23] * LANES)), REGISTER))


@word(language.out_of_exponent, VectorType, VectorType)
def _out_of_exponent(e: Emitter) -> Any:
    bits = ir.VectorType(I32, LANES)
    return e.each(lambda value: e.b.sitofp(e.b.lshr(e.b.bitcast(value, bits), bits([23] * LANES)), REGISTER))


@word(language.total, types.float32, VectorType)
def _total(e: Emitter) -> Any:
    lanes = reduce(e.b.fadd, e.registers(0))
    return e.intrinsic(f"vector.reduce.fadd.{_SUFFIX}", F32, F32(0), lanes, fastmath=("reassoc",))


@word(language.load, VectorType, Pointer, Integer, WidthType)
def _load(e: Emitter) -> Any:
    cells = [cgutils.alloca_once(e.b, REGISTER) for _ in range(e.lanes // LANES)]

    def masked(index: int, pointer: Any, mask: Any) -> None:
        value = e.intrinsic(f"masked.load.{_SUFFIX}.p0", REGISTER, pointer, I32(4), mask, REGISTER(None))
        e.b.store(value, cells[index])

    e.access(lambda index, pointer: e.b.store(e.b.load(pointer, align=4), cells[index]), masked)
    return cgutils.pack_array(e.b, [e.b.load(cell) for cell in cells])


@word(language.store, types.void, Pointer, Integer, VectorType)
def _store(e: Emitter) -> None:
    values = e.registers(2)

    def masked(index: int, pointer: Any, mask: Any) -> None:
        e.intrinsic(f"masked.store.{_SUFFIX}.p0", ir.VoidType(), values[index], pointer, I32(4), mask)

    e.access(lambda index, pointer: e.b.store(values[index], pointer, align=4), masked)


@word(language.turn, types.void, Pointer, Integer, Pointer, Integer)
def _turn(e: Emitter) -> None:
    """Interleaving the two halves of the rows, log₂(LANES) times over, transposes them."""

    def row(argument: int, index: int) -> Any:
        start = e.b.gep(e.values[argument], [e.b.mul(e.integer(argument + 1), I64(index))])
        return e.b.bitcast(start, REGISTER.as_pointer())

    half, rows = LANES // 2, [e.b.load(row(0, index), align=4) for index in range(LANES)]
    orders = [ir.VectorType(I32, LANES)([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [e.b.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in orders]
    for index, value in enumerate(rows):
        e.b.store(value, row(2, index), align=4)


@word(language.transform, types.void, WidthType, WidthType, Pointer, Integer, Integer, Pointer, Integer, Integer)
def _transform(e: Emitter) -> None:
    matrix = cook_toom.matrix(e.types[0].lanes, e.types[1].lanes)

    def cell(argument: int, i: int, j: int) -> Any:
        down, across = e.b.mul(e.integer(argument + 1), I64(i)), e.b.mul(e.integer(argument + 2), I64(j))
        return e.b.bitcast(e.b.gep(e.values[argument], [e.b.add(down, across)]), REGISTER.as_pointer())

    def combination(factors: Sequence[float], values: Sequence[Any]) -> Any:
        terms = [
            (REGISTER([float(np.float32(factor))] * LANES), factor, value)
            for factor, value in zip(factors, values, strict=True)
            if factor
        ]
        # A first factor of 1 costs nothing.
        (constant, _, value), *others = sorted(terms, key=lambda term: term[1] != 1)
        result = e.b.fmul(constant, value)
        for constant, _, value in others:
            result = e.intrinsic(f"fmuladd.{_SUFFIX}", REGISTER, constant, value, result)
        return result

    side, columns = range(matrix.shape[1]), []
    for j in side:
        column = [e.b.load(cell(2, i, j), align=4) for i in side]
        columns.append([combination(factors, column) for factors in matrix])
    for i, row in enumerate(zip(*columns, strict=True)):
        for j, factors in enumerate(matrix):
            e.b.store(combination(factors, row), cell(5, i, j), align=4)


@word(language.prefetch, types.void, Pointer)
def _prefetch(e: Emitter) -> None:
    e.intrinsic("prefetch.p0", ir.VoidType(), e.values[0], I32(0), I32(2), I32(1))


@word(language.fetch_add, types.int64, Pointer, Integer)
def _fetch_add(e: Emitter) -> Any:
    return e.b.atomic_rmw("add", e.values[0], e.integer(1), "acq_rel")


@word(language.acquire, types.int64, Pointer)
def _acquire(e: Emitter) -> Any:
    return e.b.load_atomic(e.values[0], "acquire", 8)


@word(language.pause, types.void)
def _pause(e: Emitter) -> None:
    if IS_X86:
        e.intrinsic("x86.sse2.pause", ir.VoidType())


@word(language.call, types.void, Integer, Integer, Integer, Integer, Pointer)
def _call(e: Emitter) -> None:
    arguments = [*map(e.integer, range(1, 4)), e.values[4]]
    kind = ir.FunctionType(I64, [argument.type for argument in arguments])
    e.b.call(e.b.inttoptr(e.integer(0), kind.as_pointer()), arguments)

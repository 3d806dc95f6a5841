"""What kernels may use beyond plain Python: vectors, pointers and atomics.

The functions here are placeholders, for which `intrinsics` supplies the LLVM instructions. Declaring them
apart keeps Numba, which is slow to import, out of every run whose kernels are already in the cache.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div, round_up

F = TypeVar("F", bound=Callable[..., Any])

INLINE_FUNCTIONS: list[Callable[..., Any]] = [ceil_div, round_up]  # The next compilation hands these to Numba.


def inline(function: F) -> F:
    """Let kernels call a function. It is inlined, so constant arguments specialise it."""
    INLINE_FUNCTIONS.append(function)
    return function


class Constexpr(int):
    """A compile-time constant, such as a vector's width in lanes. In a kernel, `int(constant)` gives its value.

    A kernel whose job has such fields is compiled once for each combination of their values.
    """


ONE_REGISTER, TWO_REGISTERS = Constexpr(LANES), Constexpr(2 * LANES)


class Longs(Protocol):
    """A pointer to int64."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...
    def __add__(self, offset: int) -> Self: ...


class Mask(Protocol):
    def __or__(self, other: Self) -> Self: ...


class Vector(Protocol):
    """Lanes of float32, in one or more registers. A scalar is broadcast, but must be a comparison's right side."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __radd__(self, other: float) -> Self: ...
    def __rsub__(self, other: float) -> Self: ...
    def __rmul__(self, other: float) -> Self: ...
    def __rtruediv__(self, other: float) -> Self: ...
    def __gt__(self, other: Self | float) -> Mask: ...
    def __lt__(self, other: Self | float) -> Mask: ...
    def __eq__(self, other: Self | float) -> Mask: ...  # type: ignore[override]
    def __ne__(self, other: Self | float) -> Mask: ...  # type: ignore[override]


def load(source: Floats, count: int, width: Constexpr = ONE_REGISTER) -> Vector:
    """A masked load: lanes from `count` on are zero, and their memory is not touched."""
    raise TypeError("load exists only in compiled kernels")


def splat(value: float, width: Constexpr = ONE_REGISTER) -> Vector:
    raise TypeError("splat exists only in compiled kernels")


def _placeholder(name: str) -> Any:
    def placeholder(*arguments: Any) -> Any:
        raise TypeError(f"{name} exists only in compiled kernels")

    placeholder.__name__ = placeholder.__qualname__ = name
    return placeholder


store: Callable[[Floats, int, Vector], None] = _placeholder("store")
"""store(target, count, vector): a masked store, which writes at most `count` lanes."""
fma: Callable[[Vector, Vector | float, Vector | float], Vector] = _placeholder("fma")
select: Callable[[Mask, Vector | float, Vector | float], Vector] = _placeholder("select")
any_lane: Callable[[Mask], bool] = _placeholder("any_lane")
fabs: Callable[[Vector], Vector] = _placeholder("fabs")
sqrt: Callable[[Vector], Vector] = _placeholder("sqrt")
pow2_from_low_bits: Callable[[Vector], Vector] = _placeholder("pow2_from_low_bits")
"""2^(b − 127), where b is the low bits of each float: they are shifted into the exponent field."""
exponent_of: Callable[[Vector], Vector] = _placeholder("exponent_of")
"""The biased exponent of each positive float, converted to a float."""
reduce_add: Callable[[Vector], float] = _placeholder("reduce_add")
transpose_square: Callable[[Floats, int, Floats, int], None] = _placeholder("transpose_square")
"""transpose_square(source, its row step, target, its row step): transposes LANES × LANES floats."""
transform: Callable[[Constexpr, Constexpr, Floats, int, int, Floats, int, int], None] = _placeholder("transform")
"""transform(kind, taps, source, its row step, its column step, target, its row step, its column step)

Winograd's transform M·X·Mᵀ, where M is `cook_toom.matrix(kind, taps)` and each element of X is one register.
"""
prefetch: Callable[[Floats], None] = _placeholder("prefetch")
"""Prefetches a cache line into L2. The address need not be valid."""
as_longs: Callable[[Floats], Longs] = _placeholder("as_longs")
longs_at: Callable[[int], Longs] = _placeholder("longs_at")

fetch_add: Callable[[Longs, int], int] = _placeholder("fetch_add")
load_acquire: Callable[[Longs], int] = _placeholder("load_acquire")
pause: Callable[[], None] = _placeholder("pause")
call: Callable[[int, int, int, int, Floats], None] = _placeholder("call")
"""call(kernel's address, job's address, task, tasks, scratch)"""

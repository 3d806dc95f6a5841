"""The words that kernels are written in, beyond plain Python: vectors, pointers and atomics.

They mean something only in compiled code, where `lowering` gives each its instructions. Declaring them
apart keeps Numba, which is slow to import, out of every run whose kernels are already in the cache.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar

from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div, round_up

F = TypeVar("F", bound=Callable[..., Any])

HELPERS: list[Callable[..., Any]] = []


def inline(function: F) -> F:
    """Let kernels call a function."""
    HELPERS.append(function)
    return function


class Width(int):
    """A number, mostly of lanes, that is fixed at compile time. A job's kernel is compiled once for each."""


ONE_REGISTER, TWO_REGISTERS = Width(LANES), Width(2 * LANES)


class Longs(Protocol):
    """A pointer to int64."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...
    def __add__(self, offset: int) -> Self: ...


class Mask(Protocol):
    def __or__(self, other: Self) -> Self: ...


class Vector(Protocol):
    """Some lanes of float32, in as many registers as it takes. A number beside it counts in every lane."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __gt__(self, other: Self | float) -> Mask: ...
    def __lt__(self, other: Self | float) -> Mask: ...
    def __eq__(self, other: Self | float) -> Mask: ...  # type: ignore[override]
    def __ne__(self, other: Self | float) -> Mask: ...  # type: ignore[override]


def _word(name: str) -> Any:
    def word(*arguments: Any) -> Any:
        raise TypeError(f"{name} exists only in compiled kernels")

    word.__name__ = word.__qualname__ = name
    return word


lanes: Callable[[Width], int] = _word("lanes")
splat: Callable[[float, Width], Vector] = _word("splat")
load: Callable[[Floats, int, Width], Vector] = _word("load")
"""load(source, count, width): lanes from `count` on are zero, and their memory is not touched."""
store: Callable[[Floats, int, Vector], None] = _word("store")
"""store(target, count, vector): writes `count` lanes at most."""
fma: Callable[[Vector, Vector | float, Vector | float], Vector] = _word("fma")
select: Callable[[Mask, Vector | float, Vector], Vector] = _word("select")
any_lane: Callable[[Mask], bool] = _word("any_lane")
absolute: Callable[[Vector], Vector] = _word("absolute")
sqrt: Callable[[Vector], Vector] = _word("sqrt")
into_exponent: Callable[[Vector], Vector] = _word("into_exponent")
"""The floats whose exponent fields are the low bits of these."""
out_of_exponent: Callable[[Vector], Vector] = _word("out_of_exponent")
"""The exponent fields of positive floats, as numbers."""
total: Callable[[Vector], float] = _word("total")
turn: Callable[[Floats, int, Floats, int], None] = _word("turn")
"""turn(source, its row step, target, its row step): transposes a square whose rows fill one register each."""
transform: Callable[[Width, Width, Floats, int, int, Floats, int, int], None] = _word("transform")
"""transform(which, taps, source, down, across, target, down, across): M·X·Mᵀ on a square of vectors; see cook_toom."""
prefetch: Callable[[Floats], None] = _word("prefetch")
"""Sends a line on its way to the second cache. Any address will do."""
as_longs: Callable[[Floats], Longs] = _word("as_longs")
longs_at: Callable[[int], Longs] = _word("longs_at")

fetch_add: Callable[[Longs, int], int] = _word("fetch_add")
acquire: Callable[[Longs], int] = _word("acquire")
"""An atomic read, after which the writer's earlier writes are seen too."""
pause: Callable[[], None] = _word("pause")
call: Callable[[int, int, int, int, Floats], None] = _word("call")
"""call(kernel's address, job's address, task, tasks, scratch)"""


@inline
def share(count: int, task: int, tasks: int) -> range:
    """This task's even share of `count` items."""
    return range(count * task // tasks, count * (task + 1) // tasks)


@inline
def inside(index: float, limit: int) -> int:
    """An index from a blob, or 0 if it is out of range, so that following it is safe."""
    return int(index) if 0 < index < limit else 0


inline(ceil_div)
inline(round_up)

"""Which launches must wait for which, going by the memory that they touch. The rest may run side by side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from caffe_core import Array
from caffe_kernels.backend import Launch
from caffe_kernels.sizes import pixel_step


@dataclass(frozen=True, eq=False)
class Declared:
    """A launch that says what it touches, and keeps that alive. Any other launch is taken to touch everything."""

    run: Launch
    reads: Sequence[Array]
    writes: Sequence[Array]

    def __call__(self) -> None:
        self.run()


class _Access(NamedTuple):
    launch: int
    writes: bool
    step: int  # floats between pixels, if it touches only some channels of each, and else 0
    channels: range

    def conflicts(self, other: "_Access") -> bool:
        apart = self.channels.stop <= other.channels.start or other.channels.stop <= self.channels.start
        return (self.writes or other.writes) and not (self.step and self.step == other.step and apart)


def dependencies(launches: Sequence[Launch]) -> list[list[int]]:
    """For each launch, and then for the end, the fewest earlier launches that it must wait for."""
    accesses: dict[int, list[_Access]] = defaultdict(list)  # by allocation
    ancestors: list[int] = []  # a bit for each launch
    result: list[list[int]] = []
    barrier: set[int] = set()
    loose: set[int] = set()  # Nothing waits for these yet.
    for index, launch in enumerate(launches):
        wanted = set(barrier)
        if isinstance(launch, Declared):
            for array, writes in [*((each, False) for each in launch.reads), *((each, True) for each in launch.writes)]:
                access, earlier = _access(index, array, writes), accesses[array.data.mem.ptr]
                wanted |= {other.launch for other in earlier if other.launch != index and other.conflicts(access)}
                earlier[:] = [access] if writes and not access.step else [*earlier, access]
        else:
            wanted, barrier = wanted | loose, {index}
        ancestors.append(0)
        result.append([])
        for other in sorted(wanted, reverse=True):
            if not ancestors[index] >> other & 1:
                ancestors[index] |= ancestors[other] | 1 << other
                result[index].append(other)
        loose = loose - wanted | {index}
    return [*result, sorted(loose)]


def _access(launch: int, array: Array, writes: bool) -> _Access:
    if array.ndim not in (2, 4) or array.flags.c_contiguous:
        return _Access(launch, writes, 0, range(0))
    start = (array.data.ptr - array.data.mem.ptr) // array.itemsize % pixel_step(array)
    return _Access(launch, writes, pixel_step(array), range(start, start + array.shape[-1]))

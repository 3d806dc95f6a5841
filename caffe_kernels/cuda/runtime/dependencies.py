"""The edges of a CUDA graph, derived from the memory that each launch reads and writes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from caffe_core import Array
from caffe_kernels.backend import Launch
from caffe_kernels.sizes import pixel_step


@dataclass(frozen=True, eq=False)
class TrackedLaunch:
    """A launch with the arrays that it reads and writes, which it keeps alive. Any other launch acts as a barrier."""

    run: Launch
    reads: Sequence[Array]
    writes: Sequence[Array]

    def __call__(self) -> None:
        self.run()


class _Access(NamedTuple):
    launch: int
    writes: bool
    step: int  # the elements between pixels if the array is a slice of a buffer's channels, and otherwise 0
    channels: range

    def conflicts(self, other: "_Access") -> bool:
        disjoint = self.channels.stop <= other.channels.start or other.channels.stop <= self.channels.start
        return (self.writes or other.writes) and not (self.step and self.step == other.step and disjoint)


def dependencies(launches: Sequence[Launch]) -> list[list[int]]:
    """For each launch, and then for the end, the fewest earlier launches that it must wait for."""
    accesses: dict[int, list[_Access]] = defaultdict(list)  # by allocation
    ancestors: list[int] = []  # for each launch, a bit set of all the launches that it comes after
    result: list[list[int]] = []
    barrier: set[int] = set()
    sinks: set[int] = set()  # the launches that nothing waits for yet
    for index, launch in enumerate(launches):
        wanted = set(barrier)
        if isinstance(launch, TrackedLaunch):
            for array, writes in [*((each, False) for each in launch.reads), *((each, True) for each in launch.writes)]:
                access, earlier = _access(index, array, writes), accesses[array.data.mem.ptr]
                wanted |= {other.launch for other in earlier if other.launch != index and other.conflicts(access)}
                earlier[:] = [access] if writes and not access.step else [*earlier, access]
        else:
            wanted, barrier = wanted | sinks, {index}
        ancestors.append(0)
        result.append([])
        for other in sorted(wanted, reverse=True):
            if not ancestors[index] >> other & 1:
                ancestors[index] |= ancestors[other] | 1 << other
                result[index].append(other)
        sinks = sinks - wanted | {index}
    return [*result, sorted(sinks)]


def _access(launch: int, array: Array, writes: bool) -> _Access:
    if array.ndim not in (2, 4) or array.flags.c_contiguous:
        return _Access(launch, writes, 0, range(0))
    start = (array.data.ptr - array.data.mem.ptr) // array.itemsize % pixel_step(array)
    return _Access(launch, writes, pixel_step(array), range(start, start + array.shape[-1]))

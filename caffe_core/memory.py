"""Turns a shortage of host memory into an error.

Linux overcommits memory, and kills the process when the pages are first written. So allocations are counted here
against what Linux says is available. Other systems refuse an allocation or swap, and need no such check.
"""

import gc
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from caffe_core.cores import system_file
from caffe_core.device import Array, get_threads
from caffe_prototxt.errors import OutOfMemoryError, bytes_text

_BYTES_BETWEEN_CHECKS = 64 << 20
_RESERVED_BY_A_THREAD = 48 << 20  # Stacks and OpenBLAS's buffers count toward a bound, though little of them is used.
# For control groups of version 2 and 1: the line that names ours, their folder, and their files of limit and usage.
_CONTROL_GROUPS = (
    (r"^0::/(.*)", "sys/fs/cgroup", "memory.max", "memory.current"),
    (r"^\d+:memory:/(.*)", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)


class _Allocated:
    held = 0  # bytes in the arrays of `host_zeros` that are alive
    unchecked = 0  # bytes allocated since the last check


def host_zeros(size: int, allocate: Callable[[int], Array]) -> Array:
    """`allocate(size)`, if there is room to write all of it beside what was allocated before."""
    _Allocated.unchecked += size
    if _Allocated.unchecked >= _BYTES_BETWEEN_CHECKS:
        if _shortfall(size):
            if gc.isenabled():
                gc.collect()  # The user's own reference cycles may hold nets.
            if complaint := _shortfall(size):
                raise OutOfMemoryError(complaint)
        _Allocated.unchecked = 0
    array = allocate(size)
    _Allocated.held += size
    weakref.finalize(array, _release, size).atexit = False
    return array


def _release(size: int) -> None:
    _Allocated.held -= size


def _shortfall(size: int) -> str | None:
    if (available := available_bytes()) is None:
        return None
    process = _read_sizes("proc/self/status")
    written = min(_Allocated.held, sum(process.get(name, 0) for name in ("RssAnon", "RssShmem", "VmSwap")))
    if (needed := _Allocated.held + size) <= (room := available + written):
        return None
    return (
        f"out of host memory: {bytes_text(size)} more makes {bytes_text(needed)} needed so far, "
        f"and {bytes_text(room)} is available. Try a smaller batch"
    )


def available_bytes() -> int | None:
    """What the machine, and each container that the process is in, can still give. None except on Linux."""
    machine = _read_sizes("proc/meminfo")
    if "MemAvailable" not in machine:
        return None
    return min([machine["MemAvailable"], *_room_in_groups()]) + machine.get("SwapFree", 0)


def _room_in_groups() -> Iterator[int]:
    for pattern, folder, limit_file, usage_file in _CONTROL_GROUPS:
        if own := re.search(pattern, system_file("proc/self/cgroup"), re.MULTILINE):
            for group in (Path(folder, each) for each in (Path(own[1]), *Path(own[1]).parents)):
                limit, usage = system_file(group / limit_file), system_file(group / usage_file)
                if limit.isdecimal() and usage.isdecimal():
                    use = _read_sizes(group / "memory.stat")  # The page cache counts as usage, but can be reclaimed.
                    cached = (use.get(f"total_{kind}", use.get(kind, 0)) for kind in ("active_file", "inactive_file"))
                    yield max(int(limit) - int(usage) + sum(cached), 0)


@contextmanager
def allocations_bounded() -> Iterator[None]:
    """Have Linux refuse this process more than is available, so that NumPy's temporaries raise MemoryError too."""
    available, process = available_bytes(), _read_sizes("proc/self/status")
    if available is None or "VmData" not in process:
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    allowed = process["VmData"] + available + (get_threads() + 4) * _RESERVED_BY_A_THREAD
    bound = min([allowed, *(each for each in before if each != resource.RLIM_INFINITY)])
    resource.setrlimit(resource.RLIMIT_DATA, (bound, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _read_sizes(path: str | Path) -> dict[str, int]:
    """Parse a file of names and sizes, such as /proc/meminfo, into bytes."""
    lines = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", system_file(path), re.MULTILINE)
    return {name: int(number) << (10 if unit else 0) for name, number, unit in lines}

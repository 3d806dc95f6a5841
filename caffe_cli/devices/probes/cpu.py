"""The CPU's probes, run by the same thread pool as a net's kernels."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from caffe_cli.devices import hardware
from caffe_cli.devices.probes import Probe
from caffe_core import CPU, Array, SyncedMemory, get_threads
from caffe_kernels.backend import Task
from caffe_kernels.cpu import can_compile, launch, program
from caffe_kernels.cpu.peak import CHAINS, Spin, Stream
from caffe_kernels.cpu.runtime.kernel import max_tasks
from caffe_kernels.jobs import Transpose

_ROUNDS = 50_000
_SIDE, _EXCHANGES = 256, 8
_LARGEST_USUAL_CACHE = 32 << 20
_BYTES_FOR_EACH_THREAD = 8 << 20  # A CPU with many cores has several last-level caches.


def arithmetic(precision: str) -> Iterator[Probe]:
    if precision == "fp64":  # Only the plain layers run in fp64, and they use NumPy's matmul.
        for size in (512, 1024, 2048):
            square = np.ones((size, size))
            yield Probe(functools.partial(np.matmul, square, square.copy(), square.copy()), 2 * size**3)
    else:
        tasks = 4 * max_tasks()
        yield Probe(launch(Spin(tasks, _ROUNDS, 0.5, _ones(CHAINS), _ones(tasks))), 2 * tasks * _ROUNDS * CHAINS)


def traffic(size: int) -> Probe:
    return Probe(launch(Stream(size // 16, _ones(size // 4), _ones(max_tasks()))), size)


def eviction_bytes() -> int:
    largest = max(hardware.cpu_caches().values(), default=_LARGEST_USUAL_CACHE)
    return max(3 * largest, _BYTES_FOR_EACH_THREAD * get_threads())


def reference() -> Callable[[], float] | None:
    """A function that times a fixed task, in milliseconds, in which each thread reads what the others just wrote.

    That latency between cores changes when a hypervisor moves the virtual cores, and no system counter shows it.
    """
    if not can_compile():
        return None
    x, y = _ones(_SIDE**2), _ones(_SIDE**2)
    transposes = [launch(Transpose(1, _SIDE, _SIDE, source, target)) for source, target in ((x, y), (y, x))]
    exchange = Task("the reference", transposes * _EXCHANGES)
    repeated = program([exchange] * 4, True, False)  # Only the last repeat counts: by then every thread is awake.

    def milliseconds() -> float:
        repeated.run()
        return repeated.task_milliseconds()[-1]

    return milliseconds


def _ones(count: int) -> Array:
    """The array must be written, since the OS maps all untouched pages to one zero page, which stays in the cache."""
    array = SyncedMemory(4 * count).mutable_on(CPU).view(np.float32)
    array.fill(1)
    return array

"""The CPU's probes, run by the same team of threads as a net."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from caffe_cli.devices import hardware
from caffe_cli.devices.probes import Probe
from caffe_core import CPU, Array, SyncedMemory, get_threads
from caffe_kernels.backend import Task
from caffe_kernels.cpu import launch, program
from caffe_kernels.cpu.ops.peak import CHAINS, Spin, Stream
from caffe_kernels.cpu.runtime.kernel import busy_tasks
from caffe_kernels.jobs import Transpose

_ROUNDS = 50_000
_SIDE, _EXCHANGES = 256, 8
_LARGEST_USUAL_CACHE = 32 << 20
_BYTES_FOR_EACH_THREAD = 8 << 20  # Many cores have several last caches among them.


def arithmetic(precision: str) -> Iterator[Probe]:
    if precision == "fp64":  # That is the plain layers' precision, whose products are NumPy's.
        for size in (512, 1024, 2048):
            square = np.ones((size, size))
            yield Probe(functools.partial(np.matmul, square, square.copy(), square.copy()), 2 * size**3)
    else:
        tasks = 4 * busy_tasks()
        yield Probe(launch(Spin(tasks, _ROUNDS, 0.5, _ones(CHAINS), _ones(tasks))), 2 * tasks * _ROUNDS * CHAINS)


def traffic(size: int) -> Probe:
    return Probe(launch(Stream(size // 16, _ones(size // 4), _ones(busy_tasks()))), size)


def eviction_bytes() -> int:
    largest = max(hardware.cpu_caches().values(), default=_LARGEST_USUAL_CACHE)
    return max(3 * largest, _BYTES_FOR_EACH_THREAD * get_threads())


def reference() -> Callable[[], float]:
    """Times fixed work in which the threads read what the others have just written, and gives the milliseconds.

    That is what changes most when a hypervisor moves a machine's cores apart, of which nothing else gives a sign.
    """
    x, y = _ones(_SIDE**2), _ones(_SIDE**2)
    exchange = Task(
        "the reference", [launch(Transpose(1, _SIDE, _SIDE, *ends)) for ends in ((x, y), (y, x))] * _EXCHANGES
    )
    repeated = program([exchange] * 4, True, False)  # By the last, every thread is awake.

    def milliseconds() -> float:
        repeated.run()
        return repeated.task_milliseconds()[-1]

    return milliseconds


def _ones(count: int) -> Array:
    """Pages that were never written are all one page."""
    array = SyncedMemory(4 * count).mutable_on(CPU).view(np.float32)
    array.fill(1)
    return array

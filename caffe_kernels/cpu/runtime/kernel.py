"""Which kernel does each job, and in how many tasks."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints

from caffe_core import get_threads
from caffe_kernels.backend import Launch
from caffe_kernels.cpu.runtime.team import NativeLaunch
from caffe_kernels.jobs import Floats, Job
from caffe_kernels.sizes import ceil_div

J = TypeVar("J")
Body = Callable[[J, int, int, Floats], None]

_SMALLEST_TASK = 4096  # elements
_LONGEST_SUM = 1024  # rows, beyond which a running float32 sum loses too much


def busy_tasks() -> int:
    """Enough tasks that threads of unequal speed still finish together."""
    return 8 * get_threads()


def parts(rows: int, channels: int) -> int:
    even = min(rows, ceil_div(rows * channels, _SMALLEST_TASK), busy_tasks())
    return max(even, ceil_div(rows, _LONGEST_SUM))


class _Kernel(NamedTuple):
    body: Body[Any]
    tasks: Callable[[Any], int]
    scratch: Callable[[Any], int]


_KERNELS: dict[type, _Kernel] = {}


def kernel(
    tasks: Callable[[Any], int] = lambda job: parts(job.rows, job.channels),
    scratch: Callable[[Any], int] = lambda job: 0,
) -> Callable[[Body[J]], Body[J]]:
    """Register `body(job, task, tasks, scratch)` for its type of job. `scratch` counts floats for each thread.

    Tasks run in any order and on any thread, so what each writes must depend on its number alone.
    """

    def register(body: Body[J]) -> Body[J]:
        _KERNELS[get_type_hints(body)["job"]] = _Kernel(body, tasks, scratch)
        return body

    return register


def has_kernel(job: type) -> bool:
    return job in _KERNELS


def launch(job: Job) -> Launch:
    body, tasks, scratch = _KERNELS[type(job)]
    return NativeLaunch(body, job, tasks(job), scratch(job))

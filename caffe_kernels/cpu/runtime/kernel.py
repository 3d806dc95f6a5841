"""The registry of kernels by type of job, and how a job is divided into tasks for the threads."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from caffe_core import get_threads
from caffe_kernels.backend import Launch
from caffe_kernels.cpu.jit.language import inline
from caffe_kernels.cpu.runtime.team import NativeLaunch
from caffe_kernels.jobs import Floats, Job
from caffe_kernels.sizes import ceil_div

J = TypeVar("J")
Body = Callable[[J, int, int, Floats], None]
Count = Callable[[Any], int]  # a number that depends on the job

_KERNELS: dict[type, tuple[Body[Any], Count, Count]] = {}
_SMALLEST_TASK = 4096  # elements
_LONGEST_SUM = 1024  # rows, beyond which a running float32 sum loses too much precision


def max_tasks() -> int:
    """Enough tasks that threads of unequal speed still finish together."""
    return 8 * get_threads()


def parts(rows: int, channels: int) -> int:
    """The usual number of tasks for an array of this size. A reduction leaves one partial sum for each."""
    even = min(rows, ceil_div(rows * channels, _SMALLEST_TASK), max_tasks())
    return max(even, ceil_div(rows, _LONGEST_SUM))


@inline
def task_range(count: int, task: int, tasks: int) -> range:
    """This task's part of `count` items, which are divided evenly among the tasks."""
    return range(count * task // tasks, count * (task + 1) // tasks)


def _usual_tasks(job: Any) -> int:
    return parts(job.rows, job.channels)


def kernel(tasks: Count = _usual_tasks, scratch: Count = lambda job: 0) -> Callable[[Body[J]], Body[J]]:
    """Register `body(job, task, tasks, scratch)` for its type of job.

    Given the job, `tasks` counts its tasks and `scratch` counts the floats of temporary memory for each thread.
    Tasks run in any order and on any thread, so what each writes must depend on its number alone.
    """

    def register(body: Body[J]) -> Body[J]:
        _KERNELS[get_type_hints(body)["job"]] = body, tasks, scratch
        return body

    return register


def has_kernel(job: type) -> bool:
    return job in _KERNELS


def launch(job: Job) -> Launch:
    body, tasks, scratch = _KERNELS[type(job)]
    return NativeLaunch(body, job, tasks(job), scratch(job))

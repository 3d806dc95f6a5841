"""Programs: the launches of a whole pass, grouped so that consecutive kernels run without returning to Python."""

import itertools
from collections.abc import Sequence
from typing import Any

from caffe_kernels.backend import Launch, Program, Task
from caffe_kernels.cpu.jit.language import call
from caffe_kernels.cpu.runtime.clock import Stopwatch, Timestamp
from caffe_kernels.cpu.runtime.team import LaunchSequence, NativeLaunch
from caffe_kernels.jobs import Floats
from caffe_prototxt.errors import located


def timestamp(job: Timestamp, task: int, tasks: int, scratch: Floats) -> None:
    call(job.function, job.first, job.second, 0, scratch)


class _Program:
    def __init__(self, tasks: Sequence[Task], timed: bool) -> None:
        self.stopwatch = Stopwatch(len(tasks) + 1 if timed else 0)
        items: list[Any] = self.stopwatch.timestamps[:1]
        for index, task in enumerate(tasks, 1):
            items += [each if isinstance(each, NativeLaunch) else located(task.label)(each) for each in task.launches]
            items += self.stopwatch.timestamps[index : index + 1]
        self.calls: list[Launch] = []
        for _, grouped in itertools.groupby(items, lambda item: isinstance(item, NativeLaunch | Timestamp)):
            group = list(grouped)
            if any(isinstance(each, NativeLaunch) for each in group):
                launches = [NativeLaunch(timestamp, each) if isinstance(each, Timestamp) else each for each in group]
                self.calls.append(LaunchSequence(launches))
            else:  # Between plain layers, a timestamp is quicker from Python, and needs no compiler.
                self.calls += [each.record if isinstance(each, Timestamp) else each for each in group]

    def run(self) -> None:
        for each in self.calls:
            each()

    def task_milliseconds(self) -> list[float]:
        return self.stopwatch.intervals()


def program(tasks: Sequence[Task], timed: bool, debug: bool) -> Program:
    return _Program(tasks, timed)

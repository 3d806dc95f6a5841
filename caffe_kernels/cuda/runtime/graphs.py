"""Programs on the GPU: run launch by launch at first, and replayed as a CUDA graph from then on."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from caffe_core import cuda
from caffe_kernels.backend import Program, Task
from caffe_kernels.cuda.runtime import driver
from caffe_kernels.cuda.runtime.dependencies import dependencies
from caffe_prototxt.errors import located, require

_RECORD_EXTERNAL = 1  # cudaEventRecordExternal: the event becomes a node of the graph being captured


class Graph:
    """Work that has already run once, so that nothing is left to compile or to set up."""

    def __init__(self, work: Callable[[], None]) -> None:
        cupy = cuda.cupy()
        self._temporaries = cupy.cuda.MemoryPool()  # Replays use them again, so nobody else may.
        with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(self._temporaries.malloc):
            stream.begin_capture()
            try:
                work()
            finally:
                self._graph = stream.end_capture()

    def launch(self) -> None:
        self._graph.launch()


class _Program:
    def __init__(self, tasks: Sequence[Task], timed: bool, debug: bool) -> None:
        self.tasks, self.debug = tasks, debug
        self.events = [cuda.cupy().cuda.Event() for _ in range(len(tasks) + 1)] if timed else []
        self.has_run = False
        self.graph: Graph | None = None

    def run(self) -> None:
        if self.graph is None:
            cuda.library("cudart").cudaSetDevice(cuda.cupy().cuda.Device().id)  # A new thread has no context yet.
        if self.debug or not self.has_run:
            self._issue(capturing=False)
            self.has_run = True
        elif self.tasks:
            self.graph = self.graph or Graph(lambda: self._issue(capturing=True) if self.events else self._branch())
            self.graph.launch()

    def _branch(self) -> None:
        """Capture each launch after only those that it depends on."""
        launches = [(task.label, launch) for task in self.tasks for launch in task.launches]
        *waits, ends = dependencies([launch for _, launch in launches])
        nodes: list[list[int]] = []
        for (label, launch), earlier in zip(launches, waits, strict=True):
            with located(label), cuda.checked():
                driver.wait_only_for([node for index in earlier for node in nodes[index]])
                launch()
                nodes.append(driver.latest_nodes())
        driver.wait_only_for([node for index in ends for node in nodes[index]])

    def task_milliseconds(self) -> list[float]:
        self.events[-1].synchronize()
        return list(itertools.starmap(cuda.cupy().cuda.get_elapsed_time, itertools.pairwise(self.events)))

    def _issue(self, capturing: bool) -> None:
        """Outside a capture each launch is waited for, so that a fault names its layer."""
        stream = cuda.cupy().cuda.get_current_stream()
        self._stamp(0, capturing)
        for index, task in enumerate(self.tasks, 1):
            with located(task.label), cuda.checked():
                for launch in task.launches:
                    launch()
                    if not capturing:
                        stream.synchronize()
            self._stamp(index, capturing)

    def _stamp(self, index: int, capturing: bool) -> None:
        if self.events:
            _record(self.events[index], _RECORD_EXTERNAL if capturing else 0)


def _record(event: Any, flags: int) -> None:
    status = cuda.library("cudart").cudaEventRecordWithFlags(ctypes.c_void_p(event.ptr), cuda.current_stream(), flags)
    require(status == 0, f"cudaEventRecordWithFlags failed with status {status}")


def program(tasks: Sequence[Task], timed: bool, debug: bool) -> Program:
    return _Program(tasks, timed, debug)

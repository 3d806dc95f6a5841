"""Programs on the GPU: run launch by launch at first, and replayed as a CUDA graph from then on."""

import itertools
from collections.abc import Callable, Sequence

from caffe_core import cuda
from caffe_kernels.backend import Task
from caffe_kernels.cuda.runtime import driver
from caffe_kernels.cuda.runtime.dependencies import dependencies
from caffe_prototxt.errors import located


class Graph:
    """A CUDA graph captured from `work`, which must have run once, since a capture cannot compile or set up."""

    def __init__(self, work: Callable[[], None]) -> None:
        cupy = cuda.cupy()
        self._temporaries = cupy.cuda.MemoryPool()  # Replays reuse this memory, so the graph keeps it to itself.
        with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(self._temporaries.malloc):
            stream.begin_capture()
            try:
                work()
            finally:
                self._graph = stream.end_capture()

    def launch(self) -> None:
        self._graph.launch()


class GraphProgram:
    def __init__(self, tasks: Sequence[Task], timed: bool, debug: bool) -> None:
        self.tasks, self.debug = tasks, debug
        self.events = [cuda.cupy().cuda.Event() for _ in range(len(tasks) + 1)] if timed else []
        self.has_run = False
        self.graph: Graph | None = None

    def run(self) -> None:
        if self.graph is None:
            cuda.cupy().cuda.Device().use()  # The driver needs a current context, which a new thread lacks.
        if self.debug or not self.has_run:
            self._issue(capturing=False)
            self.has_run = True
        elif self.tasks:
            self.graph = self.graph or Graph(self._capture)
            self.graph.launch()

    def _capture(self) -> None:
        """Each launch waits only for its dependencies, so branches overlap. Timed tasks must run one after another."""
        if self.events:
            self._issue(capturing=True)
            return
        launches = [(task.label, launch) for task in self.tasks for launch in task.launches]
        *waits, ends = dependencies([launch for _, launch in launches])
        nodes: list[list[object]] = []
        for (label, launch), earlier in zip(launches, waits, strict=True):
            with located(label), cuda.checked():
                driver.set_capture_dependencies([node for index in earlier for node in nodes[index]])
                launch()
                nodes.append(driver.capture_dependencies())
        driver.set_capture_dependencies([node for index in ends for node in nodes[index]])

    def task_milliseconds(self) -> list[float]:
        self.events[-1].synchronize()
        return list(itertools.starmap(cuda.cupy().cuda.get_elapsed_time, itertools.pairwise(self.events)))

    def _issue(self, capturing: bool) -> None:
        """Outside a capture each launch is waited for, so that a fault names its layer."""
        stream = cuda.cupy().cuda.get_current_stream()
        self._record_event(0, capturing)
        for index, task in enumerate(self.tasks, 1):
            with located(task.label), cuda.checked():
                for launch in task.launches:
                    launch()
                    if not capturing:
                        stream.synchronize()
            self._record_event(index, capturing)

    def _record_event(self, index: int, capturing: bool) -> None:
        if self.events:
            driver.record_event(self.events[index], capturing)

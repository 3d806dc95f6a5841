"""Timing several ways to do one thing on this card, and remembering the winner on disk."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from caffe_core import Array, Device, Timer, cuda
from caffe_kernels.backend import Launch, Memory, PackedLaunches
from caffe_kernels.cache import cached
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.cuda.runtime.graphs import Graph
from caffe_kernels.cuda.runtime.sources import fingerprint
from caffe_kernels.jobs import Epilogue

_LOADING_MS, _LAUNCHING_MS = 300, 0.3  # the most that a first run, and any run from Python, adds
_REPEATS = 8


class _TrialMemory:
    """Memory that goes with the launches that use it."""

    def keep(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        return cuda.cupy().zeros(shape, dtype)

    scratch = keep

    def workspace(self, size: int) -> Array:
        return self.keep(size, dtype=np.uint8)


def quickest(
    key: object, ways: Sequence[Callable[[Memory], PackedLaunches]], memory: Memory, repacks: bool
) -> PackedLaunches:
    """Each way is tried on its real operands. `key` must say all that decides the ways and their speed."""

    def race() -> bytes:
        times: list[float] = []
        for way in ways:
            packing, computing = way(_TrialMemory())
            times.append(milliseconds(packing * repacks + computing, min(times, default=math.inf)))
        return bytes([times.index(min(times))])

    if len(ways) == 1:
        return ways[0](memory)
    return ways[cached("races", repr((current_gpu_properties(), fingerprint(), key, repacks)), race)[0]](memory)


def spared(gradient: Array, memory: Memory) -> Array:
    """What a way may add to. A trial must leave the real gradient alone."""
    return memory.scratch(*gradient.shape) if isinstance(memory, _TrialMemory) else gradient


def outline(epilogue: Epilogue) -> tuple[float, ...]:
    """As much of an epilogue as a key needs."""
    return tuple(field if isinstance(field, float | int) else field is not None for field in epilogue)


def milliseconds(launches: Sequence[Launch], best: float) -> float:
    """Only what may beat the `best` so far is timed with care: some engines are a thousand times slower."""

    def run(repeats: int = 1) -> None:
        for launch in [*launches] * repeats:
            launch()

    def timed(work: Launch) -> float:
        with Timer(Device(cuda.cupy().cuda.Device().id)) as timer:
            work()
        return timer.milliseconds()

    for overhead in (_LOADING_MS, _LAUNCHING_MS):
        if (rough := timed(run)) > 2 * best + overhead:
            return rough
    if rough > 4 * _LAUNCHING_MS:
        return timed(lambda: run(2)) / 2
    graph = Graph(lambda: run(_REPEATS))
    graph.launch()  # The card is still busy with this one when the clock starts.
    return min(timed(graph.launch) for _ in range(2)) / _REPEATS

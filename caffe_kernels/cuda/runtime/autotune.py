"""Autotuning: timing the candidates for an operation on this GPU, and caching the index of the fastest on disk."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from caffe_core import Array, Device, Timer, cuda
from caffe_kernels.backend import Launch, Memory, PackedLaunches
from caffe_kernels.cache import cached
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.cuda.runtime.graphs import Graph
from caffe_kernels.cuda.runtime.sources import fingerprint
from caffe_kernels.jobs import Epilogue

_LOADING_MS, _LAUNCHING_MS = 300, 0.3  # the most overhead of a first run, and of any later run from Python
_REPEATS = 8
Bind: TypeAlias = Callable[[Any, Memory], PackedLaunches]  # makes a candidate's launches from its config


class _TrialMemory:
    """The memory of a candidate that is being timed, which is freed with the candidate's launches."""

    def keep(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        return cuda.cupy().zeros(shape, dtype)

    scratch = keep

    def workspace(self, size: int) -> Array:
        return self.keep(size, dtype=np.uint8)


def fastest(key: object, bind: Bind, configs: Sequence[Any], memory: Memory, repacks: bool = False) -> PackedLaunches:
    """Bind the fastest of the configs, timed on the real operands. `key` holds all else that decides their speed."""

    def measure() -> bytes:
        times: list[float] = []
        for config in configs:
            packing, computing = bind(config, _TrialMemory())
            times.append(milliseconds(packing + computing if repacks else computing, min(times, default=math.inf)))
        return bytes([times.index(min(times))])

    if len(configs) == 1:
        return bind(configs[0], memory)
    (index,) = cached("autotune", repr((current_gpu_properties(), fingerprint(), key, configs, repacks)), measure)
    return bind(configs[index], memory)


def gradient_target(gradient: Array, memory: Memory) -> Array:
    """The gradient for a candidate to add to: a scratch array while it is timed, so that the real one is unharmed."""
    return memory.scratch(*gradient.shape) if isinstance(memory, _TrialMemory) else gradient


def epilogue_key(epilogue: Epilogue) -> tuple[float, ...]:
    """The epilogue's scalars, and which of its arrays are present."""
    return tuple(field if isinstance(field, float | int) else field is not None for field in epilogue)


def milliseconds(launches: Sequence[Launch], best: float) -> float:
    """Launches far slower than the `best` so far are timed only roughly: some of cuDNN's are 1,000 times slower."""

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
    graph.launch()  # This keeps the GPU busy until the clock starts, which hides the launch's latency.
    return min(timed(graph.launch) for _ in range(2)) / _REPEATS

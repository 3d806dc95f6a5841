"""Finding the fastest way to run a convolution on this card, and remembering it on disk."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from caffe_core import Array, Device, Timer, cuda
from caffe_kernels.backend import Launch, Memory
from caffe_kernels.cache import cached
from caffe_kernels.cuda import cudnn
from caffe_kernels.cuda.engines import Problem, engine, usable_engines
from caffe_kernels.cuda.graphs import Graph
from caffe_kernels.sizes import ceil_div
from caffe_prototxt.errors import require

_ENGINES_TRIED = 8  # for each way
_REPEATS = 4
_REVISION = 1  # Raise it when `engines.configs` would rank engines differently.


class Way(NamedTuple):
    """A problem for cuDNN, and the launches that do what it leaves undone."""

    problem: Problem
    arrays: Mapping[str, Array]
    after: Sequence[Launch] = ()


def fastest(ways: Sequence[Way], memory: Memory) -> list[Launch]:
    """Trying them overwrites their outputs. The first way must be the plainest."""
    card = cuda.cupy().cuda.runtime.getDeviceProperties(ways[0].problem.gpu)["name"]
    key = repr((_REVISION, card, cudnn.version(), [way.problem._replace(gpu=0) for way in ways]))
    index, rank = json.loads(cached("cudnn", key, lambda: json.dumps(_race(ways)).encode()))
    way = ways[index]
    winner = engine(way.problem, rank)
    workspace = memory.scratch(ceil_div(winner.workspace_bytes, 4) + 1)
    return [winner.bind(way.arrays, workspace), *way.after]


def _race(ways: Sequence[Way]) -> tuple[int, int]:
    times = {}
    for index, way in enumerate(ways):
        with contextlib.suppress(cudnn.CudnnError) if index else contextlib.nullcontext():
            for rank, candidate in itertools.islice(usable_engines(way.problem), _ENGINES_TRIED):
                workspace = cuda.cupy().empty(candidate.workspace_bytes + 1, np.uint8)
                with contextlib.suppress(cudnn.CudnnError):
                    launches = [candidate.bind(way.arrays, workspace), *way.after]
                    times[index, rank] = _milliseconds(launches, Device(way.problem.gpu))
    require(times, f"cuDNN has no engine for {ways[0].problem}")
    return min(times, key=times.__getitem__)


def _milliseconds(launches: Sequence[Launch], device: Device) -> float:
    """As a graph, since launching from Python takes longer than a small convolution."""

    def run(repeats: int) -> None:
        for launch in [*launches] * repeats:
            launch()

    run(1)
    graph = Graph(lambda: run(_REPEATS))
    graph.launch()
    with Timer(device) as timer:
        graph.launch()
    return timer.milliseconds()

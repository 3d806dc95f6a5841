"""Finding the fastest accurate way to run a convolution in cuDNN, and remembering it on disk."""

import contextlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from caffe_core import Array, cuda
from caffe_kernels.backend import Launch, Memory
from caffe_kernels.cache import cached
from caffe_kernels.cuda.cudnn import api
from caffe_kernels.cuda.cudnn.engines import Choice, Problem, engine, usable_engines
from caffe_kernels.cuda.cudnn.trial import Trial
from caffe_kernels.cuda.runtime.autotune import milliseconds
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.sizes import ceil_div
from caffe_prototxt.errors import require

_ENGINES_TRIED = 8  # for each way
_FP32_ERROR, _TF32_ERROR = 1.5e-5, 1.5e-3  # three quarters of what each precision promises
_REVISION = 1  # Raise it when `engines` would rank them differently.


class Way(NamedTuple):
    """A problem for cuDNN, and the launches that do what it leaves undone."""

    problem: Problem
    arrays: Mapping[str, Array]
    after: Sequence[Launch] = ()


def fastest(ways: Sequence[Way], memory: Memory) -> list[Launch]:
    """Trying them overwrites what their `after` launches write. The first way must be the plainest."""
    key = repr((_REVISION, current_gpu_properties(), api.version(), [way.problem._replace(gpu=0) for way in ways]))
    index, choice = json.loads(cached("cudnn", key, lambda: json.dumps(_race(ways)).encode()))
    way = ways[index]
    winner = engine(way.problem, Choice(*choice))
    workspace = memory.scratch(ceil_div(winner.workspace_bytes, 4) + 1)
    return [winner.bind(way.arrays, workspace), *way.after]


def _race(ways: Sequence[Way]) -> tuple[int, Choice]:
    """The fastest of the engines that are accurate enough, or else the most accurate."""
    plainest = ways[0].problem
    trial, limit = Trial(plainest), _TF32_ERROR if plainest.tf32 else _FP32_ERROR
    scores: dict[tuple[int, Choice], tuple[float, float]] = {}
    for index, way in enumerate(ways):
        operands = trial.operands(way.problem)
        with contextlib.suppress(api.CudnnError) if index else contextlib.nullcontext():
            for choice, candidate in itertools.islice(usable_engines(way.problem), _ENGINES_TRIED):
                workspace = cuda.cupy().empty(candidate.workspace_bytes + 1, np.uint8)
                best = min((time for error, time in scores.values() if error == limit), default=math.inf)
                with contextlib.suppress(api.CudnnError):
                    time = milliseconds([candidate.bind(operands, workspace), *way.after], best)
                    if time < best:
                        scores[index, choice] = max(trial.error(way.problem), limit), time
    require(scores, f"cuDNN has no engine for {plainest}")
    return min(scores, key=scores.__getitem__)

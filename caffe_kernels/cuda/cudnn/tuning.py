"""Autotuning cuDNN: finding the fastest accurate engine for a convolution, and caching the choice on disk."""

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
from caffe_kernels.cuda.cudnn.accuracy import AccuracyCheck
from caffe_kernels.cuda.cudnn.engines import Choice, Problem, engine, usable_engines
from caffe_kernels.cuda.runtime.autotune import milliseconds
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.sizes import ceil_div
from caffe_prototxt.errors import require

_ENGINES_TRIED = 8  # for each candidate
_FP32_ERROR, _TF32_ERROR = 1.5e-5, 1.5e-3  # three quarters of the tolerances, which are 2e-5 and 2e-3
_REVISION = 1  # Raise it when engines.py changes the order of the engines, since the cache holds their ranks.


class Candidate(NamedTuple):
    """A problem for cuDNN, and the launches that apply the part of the epilogue that the problem leaves out."""

    problem: Problem
    arrays: Mapping[str, Array]
    after: Sequence[Launch] = ()


def fastest_engine(candidates: Sequence[Candidate], memory: Memory) -> list[Launch]:
    """The first candidate must be the unfused one. Tuning overwrites the arrays that the `after` launches write."""
    problems = [each.problem._replace(gpu=0) for each in candidates]  # The device's index stays out of the key.
    key = repr((_REVISION, current_gpu_properties(), api.version(), problems))
    index, choice = json.loads(cached("cudnn", key, lambda: json.dumps(_autotune(candidates)).encode()))
    problem, arrays, after = candidates[index]
    winner = engine(problem, Choice(*choice))
    workspace = memory.scratch(ceil_div(winner.workspace_bytes, 4) + 1)
    return [winner.bind(arrays, workspace), *after]


def _autotune(candidates: Sequence[Candidate]) -> tuple[int, Choice]:
    """The fastest of the engines that are accurate enough, or else the most accurate."""
    unfused = candidates[0].problem
    check = AccuracyCheck(unfused)
    limit = _TF32_ERROR if unfused.tf32 else _FP32_ERROR
    # Each engine's error and time. Errors are raised to the limit, so accurate engines tie and time decides.
    scores: dict[tuple[int, Choice], tuple[float, float]] = {}
    for index, (problem, _, after) in enumerate(candidates):
        operands = check.operands(problem)
        with contextlib.suppress(api.CudnnError) if index else contextlib.nullcontext():  # cuDNN may lack a fusion.
            for choice, each in itertools.islice(usable_engines(problem), _ENGINES_TRIED):
                workspace = cuda.cupy().empty(each.workspace_bytes + 1, np.uint8)
                best = min((time for error, time in scores.values() if error == limit), default=math.inf)
                with contextlib.suppress(api.CudnnError):
                    time = milliseconds([each.bind(operands, workspace), *after], best)
                    if time < best:
                        scores[index, choice] = max(check.error(problem), limit), time
    require(scores, f"cuDNN has no engine for {unfused}")
    return min(scores, key=scores.__getitem__)

"""Kernels for traced element-wise formulas: each is transposed into Python source, and compiled like any kernel."""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe_kernels.backend import Launch
from caffe_kernels.cpu.jit.language import fabs, inline, load, select, splat, sqrt, store
from caffe_kernels.cpu.jit.memory import sum_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.jit.vector_math import log, tanh, unbounded_exp
from caffe_kernels.cpu.runtime.kernel import Body, parts, task_range
from caffe_kernels.cpu.runtime.team import NativeLaunch
from caffe_kernels.jobs import Evaluate, Floats
from caffe_kernels.sizes import ceil_div
from caffe_kernels.symbols import Code, Leaf, Operation, Stage

_BLOCK = 1024  # A sum's terms are computed this many at a time, which stay in L1.
_FUNCTIONS = {each.__name__: each for each in (fabs, load, log, select, splat, sqrt, store, tanh, unbounded_exp)}
_TEMPLATES: dict[Operation, str] = {
    Leaf.ELEMENT: "load(inputs[{}] + (start + at), count - at)",
    Leaf.ROW: "splat(inputs[{}][row])",
    Leaf.WHOLE: "splat(inputs[{}][0])",
    Leaf.NUMBER: "splat(job.numbers[{}])",
    Leaf.SUM: "splat(sums[{}])",
    np.add: "v{} + v{}",
    np.subtract: "v{} - v{}",
    np.multiply: "v{} * v{}",
    np.divide: "v{} / v{}",
    np.absolute: "fabs(v{})",
    np.maximum: "select((v{0} > v{1}) | (v{0} != v{0}), v{0}, v{1})",
    np.minimum: "select((v{0} < v{1}) | (v{0} != v{0}), v{0}, v{1})",
    np.greater: "select(v{} > v{}, 1, zero)",
    np.greater_equal: "select((v{0} > v{1}) | (v{0} == v{1}), 1, zero)",
    np.where: "select(v{} != 0, v{}, v{})",
    np.sqrt: "sqrt(v{})",
    np.exp: "unbounded_exp(v{})",
    np.log: "log(v{})",
    np.tanh: "tanh(v{})",
}


def evaluate(code: Code, job: Evaluate) -> Launch:
    tasks = parts(job.rows * ceil_div(job.channels, job.piece), job.piece)
    return NativeLaunch(_kernel(code), job, tasks, _BLOCK + len(code.stages))


@functools.cache
def _kernel(code: Code) -> Body[Evaluate]:
    source, namespace = _source(code), dict[str, Any](_FUNCTIONS, __name__=__name__)
    exec(source, namespace)
    run_stage = inline(namespace["run_stage"])
    last, summed, ends_in_a_sum = len(code.stages) - 1, code.summed, code.ends_in_a_sum

    def formula(job: Evaluate, task: int, tasks: int, scratch: Floats) -> None:
        pieces, sums = ceil_div(job.channels, job.piece), scratch + _BLOCK
        for piece in task_range(job.rows * pieces, task, tasks):
            row = piece // pieces
            begin = row * job.channels + piece % pieces * job.piece
            end = min(begin + job.piece, (row + 1) * job.channels)
            for stage in range(last + 1):
                result = 0.0
                for start in range(begin, end, _BLOCK):
                    count = min(_BLOCK, end - start)
                    run_stage(job, stage, row, start, count, sums, scratch if stage < summed else job.y + start)
                    if stage < summed:
                        result += sum_floats(scratch, count)
                sums[stage] = result
            if ends_in_a_sum:
                job.y[piece] = sums[last] / job.divisor

    # The name is the kernel's key in the cache.
    formula.__name__ += "_" + hashlib.sha256(f"{source} {summed}".encode()).hexdigest()[:12]
    return formula


def _source(code: Code) -> str:
    """The source of a function that writes one stage's results for `count` elements."""
    header = "def run_stage(job, stage, row, start, count, sums, target):"
    inputs = " inputs, zero = (job.a, job.b, job.c, job.d, job.e, job.f), splat(0)"
    stages = (line for index, stage in enumerate(code.stages) for line in _stage_source(index, stage))
    return "\n".join([header, inputs, *stages])


def _stage_source(index: int, stage: Stage) -> Iterator[str]:
    statements = [(each.varies, f"v{slot} = {each.spelled(_TEMPLATES)}") for slot, each in enumerate(stage)]
    yield f" if stage == {index}:"
    yield from (f"  {statement}" for varies, statement in statements if not varies)
    yield f"  for at in range(0, count, {LANES}):"
    yield from (f"   {statement}" for varies, statement in statements if varies)
    yield f"   store(target + at, count - at, v{len(stage) - 1})"

"""A formula's kernel. Its stages are spelled out as Python, and compiled like any other kernel."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from caffe_kernels.backend import Launch
from caffe_kernels.cpu.jit.language import (
    ONE_REGISTER,
    Vector,
    absolute,
    inline,
    select,
    share,
    splat,
    sqrt,
    store,
    total,
)
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.ops.exponential import log, tanh, unbounded_exp
from caffe_kernels.cpu.runtime.kernel import Body, parts
from caffe_kernels.cpu.runtime.team import NativeLaunch
from caffe_kernels.jobs import Evaluate, Floats
from caffe_kernels.sizes import ceil_div
from caffe_kernels.symbols import Code, Leaf, Operation, Stage

_BLOCK = 1024  # terms of a sum at a time, which stay in the first cache


@inline
def spread(number: float) -> Vector:
    return splat(number, ONE_REGISTER)


_WORDS = {each.__name__: each for each in (absolute, get, log, select, spread, sqrt, store, tanh, unbounded_exp)}
_SPELLING: dict[Operation, str] = {
    Leaf.ELEMENT: "get(inputs[{}] + (start + at), count - at)",
    Leaf.ROW: "spread(inputs[{}][row])",
    Leaf.WHOLE: "spread(inputs[{}][0])",
    Leaf.NUMBER: "spread(job.numbers[{}])",
    Leaf.SUM: "spread(sums[{}])",
    np.add: "v{} + v{}",
    np.subtract: "v{} - v{}",
    np.multiply: "v{} * v{}",
    np.divide: "v{} / v{}",
    np.absolute: "absolute(v{})",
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
    follow, last = _follower(code), len(code.stages) - 1
    summed, ends_in_a_sum = code.summed, code.ends_in_a_sum

    def formula(job: Evaluate, task: int, tasks: int, scratch: Floats) -> None:
        pieces, sums = ceil_div(job.channels, job.piece), scratch + _BLOCK
        for piece in share(job.rows * pieces, task, tasks):
            row = piece // pieces
            begin = row * job.channels + piece % pieces * job.piece
            end = min(begin + job.piece, (row + 1) * job.channels)
            for stage in range(last + 1):
                result = 0.0
                for start in range(begin, end, _BLOCK):
                    count = min(_BLOCK, end - start)
                    follow(job, stage, row, start, count, sums, scratch if stage < summed else job.y + start)
                    if stage < summed:
                        result += sum_floats(scratch, count)
                sums[stage] = result
            if ends_in_a_sum:
                job.y[piece] = sums[last] / job.divisor

    formula.__name__ += "_" + hashlib.sha256(repr(code).encode()).hexdigest()[:12]
    return formula


@inline
def sum_floats(terms: Floats, count: int) -> float:
    lanes = spread(0)
    for at in range(0, count, LANES):
        lanes += get(terms + at, count - at)
    return total(lanes)


def _follower(code: Code) -> Callable[..., None]:
    """A function that writes one stage's results for `count` elements."""
    lines = [
        "def follow(job, stage, row, start, count, sums, target):",
        " inputs, zero = (job.a, job.b, job.c, job.d, job.e, job.f), spread(0)",
        *(line for index, stage in enumerate(code.stages) for line in _lines(index, stage)),
    ]
    names: dict[str, Any] = {"__name__": __name__, **_WORDS}
    exec("\n".join(lines), names)
    return inline(names["follow"])


def _lines(index: int, stage: Stage) -> Iterator[str]:
    statements = [(each.varies, f"v{slot} = {each.spelled(_SPELLING)}") for slot, each in enumerate(stage)]
    yield f" if stage == {index}:"
    yield from (f"  {statement}" for varies, statement in statements if not varies)
    yield f"  for at in range(0, count, {LANES}):"
    yield from (f"   {statement}" for varies, statement in statements if varies)
    yield f"   store(target + at, count - at, v{len(stage) - 1})"

"""The kernels of a solver's update, each of which covers all the parameters in one launch."""

import functools
from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_kernels import rules
from caffe_kernels.backend import Launch
from caffe_kernels.cpu.jit.language import TWO_REGISTERS, Longs, fma, inline, load, reduce_add, splat
from caffe_kernels.cpu.runtime.kernel import Body, max_tasks, task_range
from caffe_kernels.cpu.runtime.team import NativeLaunch
from caffe_kernels.jobs import ABSENT, Floats
from caffe_kernels.rules import Rule, gradient_scale, read_hyperparameters
from caffe_kernels.update import Pieces

for _helper in (rules.blend, rules.flushed, read_hyperparameters, gradient_scale):
    inline(_helper)


class Update(NamedTuple):
    """`places` and `multipliers` are the tables of `Pieces`, and `numbers` holds the solver's hyperparameters."""

    pieces: int
    places: Longs
    multipliers: Floats
    numbers: Floats
    parts: int
    squares: Floats  # `parts` partial sums of the squared diffs, for gradient clipping
    memory: Floats  # a null pointer, which turns an address into a pointer when added to it


@inline
def array_of(job: Update, piece: int, which: int) -> Floats:
    """`which` is 0 for the data, 1 for the diff, and 2 and 3 for the solver's history."""
    return job.memory + job.places[5 * piece + which] // 4


def sum_squares(job: Update, task: int, tasks: int, scratch: Floats) -> None:
    squares = 0.0
    for piece in task_range(job.pieces, task, tasks):
        if job.multipliers[2 * piece]:
            diff, count, sums = array_of(job, piece, 1), job.places[5 * piece + 4], splat(0, TWO_REGISTERS)
            for at in range(0, count, int(TWO_REGISTERS)):
                value = load(diff + at, count - at, TWO_REGISTERS)
                sums = fma(value, value, sums)
            squares += reduce_add(sums)
    job.squares[task] = squares


@functools.cache
def _kernel(rule: Rule) -> Body[Update]:
    inline(rule.step)
    fused, has_second = inline(rule.fused()), rule.accumulators == 2

    def update(job: Update, task: int, tasks: int, scratch: Floats) -> None:
        n, squares = read_hyperparameters(job.numbers), np.float32(0)
        for part in range(job.parts):
            squares += job.squares[part]
        scale = gradient_scale(squares, n)
        for piece in task_range(job.pieces, task, tasks):
            data, diff = array_of(job, piece, 0), array_of(job, piece, 1)
            first, second = array_of(job, piece, 2), array_of(job, piece, 3)
            lr_mult, decay_mult = job.multipliers[2 * piece], job.multipliers[2 * piece + 1]
            for at in range(job.places[5 * piece + 4]):
                old = second[at] if has_second else first[at]
                results = fused(data[at], diff[at], first[at], old, scale, lr_mult, decay_mult, n)
                data[at], diff[at], first[at], new = results
                if has_second:
                    second[at] = new

    update.__name__ = f"{rule.step.__name__}_update"
    return update


def launches(rule: Rule, pieces: Pieces, numbers: Array, clips: bool) -> list[Launch]:
    count = len(pieces.places)
    tasks = min(count, max_tasks())
    squares: Array = np.zeros(tasks, np.float32)
    job = Update(count, pieces.places, pieces.multipliers, numbers, tasks if clips else 0, squares, ABSENT)
    bodies = [sum_squares, _kernel(rule)] if clips else [_kernel(rule)]
    return [NativeLaunch(body, job, tasks) for body in bodies]

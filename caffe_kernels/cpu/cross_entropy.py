"""Kernels for the loss of a softmax's probabilities, and for accuracy."""

import math

import numpy as np

from caffe_kernels.cpu.channels import get
from caffe_kernels.cpu.kernel import kernel
from caffe_kernels.cpu.language import inline, inside, share, store
from caffe_kernels.cpu.movement import zero_floats
from caffe_kernels.cpu.target import LANES
from caffe_kernels.jobs import TALLY, Floats, Guesses, LossGradient, TallyLosses, TotalLoss

_SMALLEST_PROBABILITY = float(np.finfo(np.float32).tiny)


@inline
def counts(guesses: Guesses, row: int) -> bool:
    return bool(np.trunc(guesses.labels[row]) != guesses.ignored)


@inline
def place(guesses: Guesses, row: int) -> int:
    return row * guesses.classes + inside(guesses.labels[row], guesses.classes)


@inline
def beaten(guesses: Guesses, row: int, own: float) -> int:
    scores, count = guesses.probabilities + row * guesses.classes, 0
    for index in range(guesses.classes):
        count += scores[index] < own
    return count


@kernel(tasks=lambda job: job.parts)
def tally_losses(job: TallyLosses, task: int, tasks: int, scratch: Floats) -> None:
    guesses, loss, count, lowest, highest = job.guesses, 0.0, 0.0, 0.0, 0.0
    for row in share(job.rows, task, tasks):
        if counts(guesses, row):
            own = guesses.probabilities[place(guesses, row)]
            if job.top_k:
                loss += guesses.classes - beaten(guesses, row, own) <= job.top_k
            else:
                loss -= math.log(np.maximum(own, np.float32(_SMALLEST_PROBABILITY)))
            count += 1
            lowest, highest = np.minimum(lowest, guesses.labels[row]), np.maximum(highest, guesses.labels[row])
    tally = job.tallies + task * TALLY
    tally[0], tally[1], tally[2], tally[3] = loss, count, lowest, highest


@kernel(tasks=lambda job: job.parts)
def total_loss(job: TotalLoss, task: int, tasks: int, scratch: Floats) -> None:
    loss, count, lowest, highest = 0.0, 0.0, 0.0, 0.0
    for row in range(job.rows):
        tally = job.tallies + row * TALLY
        loss, count = loss + tally[0], count + tally[1]
        lowest, highest = np.minimum(lowest, tally[2]), np.maximum(highest, tally[3])
    job.note[0], job.note[1], job.note[2] = lowest, highest, job.classes
    job.divisor[0] = job.fixed_divisor if job.fixed_divisor else max(count, 1)
    job.loss[0] = loss / job.divisor[0]


@kernel()
def loss_gradient(job: LossGradient, task: int, tasks: int, scratch: Floats) -> None:
    guesses, each = job.guesses, job.dy[0] / job.divisor[0]
    for row in share(job.rows, task, tasks):
        if not counts(guesses, row):
            zero_floats(job.dx + row * job.channels, job.channels)
            continue
        end, own = (row + 1) * job.channels, place(guesses, row)
        for at in range(row * job.channels, end, LANES):
            store(job.dx + at, end - at, get(guesses.probabilities + at, end - at) * each)
        job.dx[own] = (guesses.probabilities[own] - 1) * each

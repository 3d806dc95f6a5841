"""Kernels for the loss of a softmax's probabilities, and for accuracy."""

import math

import numpy as np

from caffe_kernels.cpu.jit.language import inline, inside, share, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.ops.movement import zero_floats
from caffe_kernels.cpu.runtime.kernel import kernel
from caffe_kernels.jobs import PARTIAL_LOSS_SIZE, Floats, LossGradient, PartialLosses, Predictions, TotalLoss

_SMALLEST_PROBABILITY = float(np.finfo(np.float32).tiny)


@inline
def counts(predictions: Predictions, row: int) -> bool:
    return bool(np.trunc(predictions.labels[row]) != predictions.ignored)


@inline
def place(predictions: Predictions, row: int) -> int:
    return row * predictions.classes + inside(predictions.labels[row], predictions.classes)


@inline
def beaten(predictions: Predictions, row: int, own: float) -> int:
    scores, count = predictions.probabilities + row * predictions.classes, 0
    for index in range(predictions.classes):
        count += scores[index] < own
    return count


@kernel(tasks=lambda job: job.parts)
def tally_losses(job: PartialLosses, task: int, tasks: int, scratch: Floats) -> None:
    predictions, loss, count, lowest, highest = job.predictions, 0.0, 0.0, 0.0, 0.0
    for row in share(job.rows, task, tasks):
        if counts(predictions, row):
            own = predictions.probabilities[place(predictions, row)]
            if job.top_k:
                loss += predictions.classes - beaten(predictions, row, own) <= job.top_k
            else:
                loss -= math.log(np.maximum(own, np.float32(_SMALLEST_PROBABILITY)))
            count += 1
            lowest, highest = np.minimum(lowest, predictions.labels[row]), np.maximum(highest, predictions.labels[row])
    tally = job.partials + task * PARTIAL_LOSS_SIZE
    tally[0], tally[1], tally[2], tally[3] = loss, count, lowest, highest


@kernel(tasks=lambda job: job.parts)
def total_loss(job: TotalLoss, task: int, tasks: int, scratch: Floats) -> None:
    loss, count, lowest, highest = 0.0, 0.0, 0.0, 0.0
    for row in range(job.rows):
        tally = job.partials + row * PARTIAL_LOSS_SIZE
        loss, count = loss + tally[0], count + tally[1]
        lowest, highest = np.minimum(lowest, tally[2]), np.maximum(highest, tally[3])
    job.bad_index[0], job.bad_index[1], job.bad_index[2] = lowest, highest, job.classes
    job.divisor[0] = job.fixed_divisor if job.fixed_divisor else max(count, 1)
    job.loss[0] = loss / job.divisor[0]


@kernel()
def loss_gradient(job: LossGradient, task: int, tasks: int, scratch: Floats) -> None:
    predictions, each = job.predictions, job.dy[0] / job.divisor[0]
    for row in share(job.rows, task, tasks):
        if not counts(predictions, row):
            zero_floats(job.dx + row * job.channels, job.channels)
            continue
        end, own = (row + 1) * job.channels, place(predictions, row)
        for at in range(row * job.channels, end, LANES):
            store(job.dx + at, end - at, get(predictions.probabilities + at, end - at) * each)
        job.dx[own] = (predictions.probabilities[own] - 1) * each

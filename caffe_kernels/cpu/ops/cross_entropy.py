"""Kernels for SoftmaxWithLoss's cross-entropy, and for Accuracy."""

import math

import numpy as np

from caffe_kernels.cpu.jit.language import inline, load, store
from caffe_kernels.cpu.jit.memory import safe_index, zero_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import PARTIAL_LOSS_SIZE, Floats, LossGradient, PartialLosses, Predictions, TotalLoss

_SMALLEST_PROBABILITY = float(np.finfo(np.float32).tiny)


@inline
def is_counted(predictions: Predictions, row: int) -> bool:
    return bool(np.trunc(predictions.labels[row]) != predictions.ignored)


@inline
def label_offset(predictions: Predictions, row: int) -> int:
    return row * predictions.classes + safe_index(predictions.labels[row], predictions.classes)


@inline
def count_below(predictions: Predictions, row: int, score: float) -> int:
    scores, count = predictions.probabilities + row * predictions.classes, 0
    for index in range(predictions.classes):
        count += scores[index] < score
    return count


@kernel(tasks=lambda job: job.parts)
def partial_losses(job: PartialLosses, task: int, tasks: int, scratch: Floats) -> None:
    predictions = job.predictions
    loss = count = lowest = highest = 0.0
    for row in task_range(job.rows, task, tasks):
        if is_counted(predictions, row):
            score = predictions.probabilities[label_offset(predictions, row)]
            if job.top_k:
                loss += predictions.classes - count_below(predictions, row, score) <= job.top_k
            else:
                loss -= math.log(np.maximum(score, np.float32(_SMALLEST_PROBABILITY)))
            count += 1
            lowest, highest = np.minimum(lowest, predictions.labels[row]), np.maximum(highest, predictions.labels[row])
    partial = job.partials + task * PARTIAL_LOSS_SIZE
    partial[0], partial[1], partial[2], partial[3] = loss, count, lowest, highest


@kernel(tasks=lambda job: job.parts)
def total_loss(job: TotalLoss, task: int, tasks: int, scratch: Floats) -> None:
    loss = count = lowest = highest = 0.0
    for row in range(job.rows):
        partial = job.partials + row * PARTIAL_LOSS_SIZE
        loss, count = loss + partial[0], count + partial[1]
        lowest, highest = np.minimum(lowest, partial[2]), np.maximum(highest, partial[3])
    job.bad_index[0], job.bad_index[1], job.bad_index[2] = lowest, highest, job.classes
    job.divisor[0] = job.fixed_divisor if job.fixed_divisor else max(count, 1)
    job.loss[0] = loss / job.divisor[0]


@kernel()
def loss_gradient(job: LossGradient, task: int, tasks: int, scratch: Floats) -> None:
    predictions, scale = job.predictions, job.dy[0] / job.divisor[0]
    for row in task_range(job.rows, task, tasks):
        if not is_counted(predictions, row):
            zero_floats(job.dx + row * job.channels, job.channels)
            continue
        end, label = (row + 1) * job.channels, label_offset(predictions, row)
        for at in range(row * job.channels, end, LANES):
            store(job.dx + at, end - at, load(predictions.probabilities + at, end - at) * scale)
        job.dx[label] = (predictions.probabilities[label] - 1) * scale

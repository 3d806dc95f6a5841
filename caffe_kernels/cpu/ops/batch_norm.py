"""BatchNorm's batch statistics, and folding Bias, BatchNorm and Scale into an epilogue's coefficients."""

import math

from caffe_kernels import jobs
from caffe_kernels.cpu.jit.language import Vector, inline, load, store
from caffe_kernels.cpu.jit.memory import zero_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Floats


@inline
def add_to_sums(sums: Floats, channels: int, count: int, first: Vector, second: Vector) -> None:
    """Accumulates into two rows of per-channel sums, which lie `channels` apart."""
    store(sums, count, load(sums, count) + first)
    store(sums + channels, count, load(sums + channels, count) + second)


@inline
def reduce_sums(sums: jobs.Sums, channels: int, channel: int) -> tuple[float, float]:
    first = second = 0.0
    for part in range(sums.parts):
        first += sums.values[2 * part * channels + channel]
        second += sums.values[(2 * part + 1) * channels + channel]
    return first, second


@kernel()
def moments(job: jobs.Moments, task: int, tasks: int, scratch: Floats) -> None:
    sums = job.sums.values + 2 * task * job.channels
    zero_floats(sums, 2 * job.channels)
    for row in task_range(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            count = job.channels - channel
            deviation = load(job.x + (row * job.channels + channel), count) - load(job.x + channel, count)
            add_to_sums(sums + channel, job.channels, count, deviation, deviation * deviation)


@inline
def mean_and_variance(statistics: jobs.Statistics, channel: int) -> tuple[float, float]:
    """The stored statistics, or else the batch's, which are then added to the moving averages."""
    means, variances, weight, _, decay, batch = statistics
    if not batch.x:
        factor = 1.0 / weight[0] if weight[0] else 0.0
        return means[channel] * factor, variances[channel] * factor
    first, second = reduce_sums(batch.sums, batch.channels, channel)
    offset = first / batch.rows
    mean, variance = batch.x[channel] + offset, max(second / batch.rows - offset * offset, 0.0)
    means[channel] = decay * means[channel] + mean
    variances[channel] = decay * variances[channel] + variance * batch.rows / max(batch.rows - 1, 1)
    if channel == 0:
        weight[0] = decay * weight[0] + 1
    return mean, variance


@kernel(tasks=lambda job: 1)
def coefficients(job: jobs.Coefficients, task: int, tasks: int, scratch: Floats) -> None:
    for channel in range(job.channels):
        mean, inv_std = 0.0, 1.0
        if job.statistics.means:
            mean, variance = mean_and_variance(job.statistics, channel)
            inv_std = 1 / math.sqrt(variance + job.statistics.eps)
        centre = mean - (job.bias[channel] if job.bias else 0.0)
        scale = inv_std * (job.gamma[channel] if job.gamma else 1.0)
        shift = job.beta[channel] if job.beta else 0.0
        if job.epilogue.centre:
            job.epilogue.centre[channel] = centre
        else:
            shift -= centre * scale
        job.epilogue.scale[channel], job.epilogue.shift[channel], job.inv_std[channel] = scale, shift, inv_std

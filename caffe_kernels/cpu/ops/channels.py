"""Kernels that work channel by channel: bias, BatchNorm, Scale, sums and activations, in both directions."""

import math

from caffe_kernels import jobs
from caffe_kernels.cpu.jit.language import ONE_REGISTER, Vector, Width, fma, inline, load, select, share, splat, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.movement import prefetch_floats, zero_floats
from caffe_kernels.cpu.runtime.kernel import kernel
from caffe_kernels.jobs import Epilogue, Floats

Rescaler = tuple[Vector, Vector, Vector]  # an epilogue's scale, shift and slopes for some channels


@inline
def get(source: Floats, count: int) -> Vector:
    return load(source, count, ONE_REGISTER)


@inline
def numbers(source: Floats, channel: int, count: int, absent: float, width: Width) -> Vector:
    return load(source + channel, count, width) if source else splat(absent, width)


@inline
def rescaler(epilogue: Epilogue, channel: int, count: int, width: Width) -> Rescaler:
    return (
        numbers(epilogue.scale, channel, count, 1.0, width),
        numbers(epilogue.shift, channel, count, 0.0, width),
        numbers(epilogue.slopes, channel, count, epilogue.slope, width),
    )


@inline
def finished(x: Vector, rescaler: Rescaler, epilogue: Epilogue, at: int, count: int, width: Width) -> Vector:
    """All of the epilogue but its centre."""
    scale, shift, slopes = rescaler
    x = fma(x, scale, shift)
    if epilogue.addend and not epilogue.adds_last:
        x += load(epilogue.addend + at, count, width)
    if epilogue.mask:
        return select(load(epilogue.mask + at, count, width) > 0, x, splat(0, width))
    x = select(x < 0, select(slopes == 0, 0, x * slopes), x)  # A slope of 0 gives 0 for −inf too.
    x = select(x > epilogue.ceiling, epilogue.ceiling, x)
    return x + load(epilogue.addend + at, count, width) if epilogue.adds_last else x


@inline
def prefetch_operands(epilogue: Epilogue, y: Floats, at: int, count: int) -> None:
    """A result that is written in pieces would otherwise wait for each line of these."""
    prefetch_floats(y + at, count)
    if epilogue.addend:
        prefetch_floats(epilogue.addend + at, count)
    if epilogue.mask:
        prefetch_floats(epilogue.mask + at, count)


@kernel()
def finish(job: jobs.ApplyEpilogue, task: int, tasks: int, scratch: Floats) -> None:
    for row in share(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            x = get(job.x + at, count) - numbers(job.epilogue.centre, channel, count, 0.0, ONE_REGISTER)
            y = finished(x, rescaler(job.epilogue, channel, count, ONE_REGISTER), job.epilogue, at, count, ONE_REGISTER)
            store(job.y + (row * job.y_step + channel), count, y)


@inline
def add_to_sums(sums: Floats, channels: int, count: int, first: Vector, second: Vector) -> None:
    store(sums, count, get(sums, count) + first)
    store(sums + channels, count, get(sums + channels, count) + second)


@inline
def totals(sums: jobs.Sums, channels: int, channel: int) -> tuple[float, float]:
    first = second = 0.0
    for part in range(sums.parts):
        first += sums.values[2 * part * channels + channel]
        second += sums.values[(2 * part + 1) * channels + channel]
    return first, second


@kernel()
def moments(job: jobs.Moments, task: int, tasks: int, scratch: Floats) -> None:
    sums = job.sums.values + 2 * task * job.channels
    zero_floats(sums, 2 * job.channels)
    for row in share(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            count = job.channels - channel
            distance = get(job.x + (row * job.channels + channel), count) - get(job.x + channel, count)
            add_to_sums(sums + channel, job.channels, count, distance, distance * distance)


@inline
def mean_and_variance(statistics: jobs.Statistics, channel: int) -> tuple[float, float]:
    means, variances, weight, _, decay, batch = statistics
    if not batch.x:
        portion = 1.0 / weight[0] if weight[0] else 0.0
        return means[channel] * portion, variances[channel] * portion
    first, second = totals(batch.sums, batch.channels, channel)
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
        job.epilogue.scale[channel], job.epilogue.shift[channel], job.inv_std[channel] = (scale, shift, inv_std)


@inline
def gated(gate: jobs.ActivationBackward, row: int, channel: int, at: int, count: int) -> Vector:
    dy = get(gate.dy + (row * gate.y_step + channel), count)
    if gate.epilogue.slope == 1:
        return dy
    scale, shift, slopes = rescaler(gate.epilogue, channel, count, ONE_REGISTER)
    y = (
        get(gate.y + (row * gate.y_step + channel), count)
        if gate.y
        else fma(centred(gate, channel, at, count), scale, shift)
    )
    if gate.epilogue.ceiling < math.inf:
        dy = select(y < gate.epilogue.ceiling, dy, splat(0, ONE_REGISTER))
    return select(y > 0, dy, dy * slopes)


@inline
def centred(gate: jobs.ActivationBackward, channel: int, at: int, count: int) -> Vector:
    return numbers(gate.x, at, count, 0.0, ONE_REGISTER) - numbers(
        gate.epilogue.centre, channel, count, 0.0, ONE_REGISTER
    )


@kernel()
def gate_gradient(job: jobs.ActivationGradient, task: int, tasks: int, scratch: Floats) -> None:
    sums = job.sums.values + 2 * task * job.channels
    if job.sums.parts:
        zero_floats(sums, 2 * job.channels)
    for row in share(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            gradient = gated(job.gate, row, channel, at, count)
            if job.gated:
                store(job.gated + at, count, gradient)
            if job.sums.parts and job.gate.epilogue.slopes:
                x, dy = get(job.gate.x + at, count), get(job.gate.dy + (row * job.gate.y_step + channel), count)
                add_to_sums(sums + channel, job.channels, count, gradient, dy * select(x > 0, 0, x))
            elif job.sums.parts:
                add_to_sums(
                    sums + channel, job.channels, count, gradient, gradient * centred(job.gate, channel, at, count)
                )


@kernel(tasks=lambda job: 1)
def channel_gradients(job: jobs.ChannelGradients, task: int, tasks: int, scratch: Floats) -> None:
    for channel in range(job.channels):
        plain, weighted = totals(job.sums, job.channels, channel)
        if job.beta_diff:
            job.beta_diff[channel] += plain
        if job.gamma_diff:
            job.gamma_diff[channel] += weighted * (job.inv_std[channel] if job.inv_std else 1.0)
        if job.mean_gradient:
            job.mean_gradient[channel] = plain / job.rows
            job.variance_gradient[channel] = weighted / job.rows * job.inv_std[channel] * job.inv_std[channel]


@kernel()
def input_gradient(job: jobs.InputGradient, task: int, tasks: int, scratch: Floats) -> None:
    for row in share(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            gradient = gated(job.gate, row, channel, at, count)
            if job.mean_gradient:
                through = get(job.variance_gradient + channel, count), get(job.mean_gradient + channel, count)
                gradient -= fma(centred(job.gate, channel, at, count), *through)
            if job.gate.epilogue.scale:
                gradient *= get(job.gate.epilogue.scale + channel, count)
            store(job.dx + at, count, gradient)

"""The backward pass of an epilogue: through the activation, to the per-channel parameters, and to the input."""

import math

from caffe_kernels import jobs
from caffe_kernels.cpu.jit.language import ONE_REGISTER, Vector, fma, inline, load, select, splat, store
from caffe_kernels.cpu.jit.memory import zero_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.batch_norm import add_to_sums, reduce_sums
from caffe_kernels.cpu.ops.epilogue import channel_constants, load_or
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Floats


@inline
def activation_backward(job: jobs.ActivationBackward, row: int, channel: int, at: int, count: int) -> Vector:
    dy = load(job.dy + (row * job.y_step + channel), count)
    if job.epilogue.slope == 1:  # There is no activation.
        return dy
    scale, shift, slopes = channel_constants(job.epilogue, channel, count, ONE_REGISTER)
    if job.y:
        y = load(job.y + (row * job.y_step + channel), count)
    else:
        y = fma(centred(job, channel, at, count), scale, shift)
    if job.epilogue.ceiling < math.inf:
        dy = select(y < job.epilogue.ceiling, dy, splat(0))
    return select(y > 0, dy, dy * slopes)


@inline
def centred(job: jobs.ActivationBackward, channel: int, at: int, count: int) -> Vector:
    x = load_or(job.x, at, count, 0.0, ONE_REGISTER)
    return x - load_or(job.epilogue.centre, channel, count, 0.0, ONE_REGISTER)


@kernel()
def activation_gradient(job: jobs.ActivationGradient, task: int, tasks: int, scratch: Floats) -> None:
    sums = job.sums.values + 2 * task * job.channels
    if job.sums.parts:
        zero_floats(sums, 2 * job.channels)
    for row in task_range(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            gradient = activation_backward(job.activation, row, channel, at, count)
            if job.activation_diff:
                store(job.activation_diff + at, count, gradient)
            if job.sums.parts and job.activation.epilogue.slopes:
                x, dy = (
                    load(job.activation.x + at, count),
                    load(job.activation.dy + (row * job.activation.y_step + channel), count),
                )
                add_to_sums(sums + channel, job.channels, count, gradient, dy * select(x > 0, 0, x))
            elif job.sums.parts:
                x = centred(job.activation, channel, at, count)
                add_to_sums(sums + channel, job.channels, count, gradient, gradient * x)


@kernel(tasks=lambda job: 1)
def channel_gradients(job: jobs.ChannelGradients, task: int, tasks: int, scratch: Floats) -> None:
    for channel in range(job.channels):
        gradient_sum, weighted_sum = reduce_sums(job.sums, job.channels, channel)
        if job.beta_diff:
            job.beta_diff[channel] += gradient_sum
        if job.gamma_diff:
            job.gamma_diff[channel] += weighted_sum * (job.inv_std[channel] if job.inv_std else 1.0)
        if job.mean_gradient:
            job.mean_gradient[channel] = gradient_sum / job.rows
            job.variance_gradient[channel] = weighted_sum / job.rows * job.inv_std[channel] * job.inv_std[channel]


@kernel()
def input_gradient(job: jobs.InputGradient, task: int, tasks: int, scratch: Floats) -> None:
    for row in task_range(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            gradient = activation_backward(job.activation, row, channel, at, count)
            if job.mean_gradient:
                slope, offset = load(job.variance_gradient + channel, count), load(job.mean_gradient + channel, count)
                gradient -= fma(centred(job.activation, channel, at, count), slope, offset)
            if job.activation.epilogue.scale:
                gradient *= load(job.activation.epilogue.scale + channel, count)
            store(job.dx + at, count, gradient)

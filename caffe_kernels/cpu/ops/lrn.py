"""Kernels for local response normalisation across channels.

Sums over neighbouring channels read a row of scratch that has zeros on both sides.
"""

from caffe_kernels.cpu.jit.language import ONE_REGISTER, Vector, fma, inline, share, splat, sqrt, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.ops.movement import zero_floats
from caffe_kernels.cpu.runtime.kernel import kernel
from caffe_kernels.jobs import Floats, Lrn, LrnGradient


@inline
def padded(channels: int) -> int:
    return channels + 3 * LANES


@inline
def neighbourhood(values: Floats, radius: int) -> Vector:
    result = get(values, LANES)
    for distance in range(1, radius + 1):
        result += get(values + -distance, LANES) + get(values + distance, LANES)
    return result


@inline
def square(x: Floats, squares: Floats, channels: int) -> None:
    for channel in range(0, channels, LANES):
        value = get(x + channel, channels - channel)
        store(squares + channel, LANES, value * value)


@inline
def fourth_root(job: Lrn, squares: Floats) -> Vector:
    """(k + share·Σx²)^−¼"""
    return splat(1, ONE_REGISTER) / sqrt(sqrt(fma(neighbourhood(squares, job.radius), job.share, job.k)))


@kernel(scratch=lambda job: padded(job.channels))
def respond(job: Lrn, task: int, tasks: int, scratch: Floats) -> None:
    channels, squares = job.channels, scratch + LANES
    zero_floats(scratch, padded(channels))
    for row in share(job.rows, task, tasks):
        x, y = job.x + row * channels, job.y + row * channels
        square(x, squares, channels)
        for channel in range(0, channels, LANES):
            root, count = fourth_root(job, squares + channel), channels - channel
            store(y + channel, count, get(x + channel, count) * root * root * root)


@kernel(scratch=lambda job: 2 * padded(job.channels))
def respond_backward(job: LrnGradient, task: int, tasks: int, scratch: Floats) -> None:
    response, channels = job.response, job.channels
    squares, pulls = scratch + LANES, scratch + (LANES + padded(channels))
    zero_floats(scratch, 2 * padded(channels))
    for row in share(job.rows, task, tasks):
        x, dy, dx = response.x + row * channels, job.dy + row * channels, job.dx + row * channels
        square(x, squares, channels)
        for channel in range(0, channels, LANES):
            root, count = fourth_root(response, squares + channel), channels - channel
            direct = get(dy + channel, count) * root * root * root
            store(dx + channel, count, direct)
            store(pulls + channel, count, direct * get(x + channel, count) * (root * root) * (root * root))
        for channel in range(0, channels, LANES):
            count = channels - channel
            pull = neighbourhood(pulls + channel, response.radius) * (-1.5 * response.share)
            store(dx + channel, count, fma(pull, get(x + channel, count), get(dx + channel, count)))

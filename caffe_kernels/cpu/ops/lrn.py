"""Kernels for local response normalisation (LRN) across channels.

The window sums read a row of scratch that is padded with zeros on both sides.
"""

from caffe_kernels.cpu.jit.language import Vector, fma, inline, load, splat, sqrt, store
from caffe_kernels.cpu.jit.memory import zero_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Floats, Lrn, LrnGradient

_PADDING = 3 * LANES  # a vector of zeros on each side, and one for rounding the channels up to whole vectors


@inline
def window_sum(values: Floats, radius: int) -> Vector:
    result = load(values, LANES)
    for distance in range(1, radius + 1):
        result += load(values + -distance, LANES) + load(values + distance, LANES)
    return result


@inline
def store_squares(x: Floats, squares: Floats, channels: int) -> None:
    for channel in range(0, channels, LANES):
        value = load(x + channel, channels - channel)
        store(squares + channel, LANES, value * value)


@inline
def inverse_fourth_root(job: Lrn, squares: Floats) -> Vector:
    """(k + alpha_over_n·Σx²)^−¼"""
    return splat(1) / sqrt(sqrt(fma(window_sum(squares, job.radius), job.alpha_over_n, job.k)))


@kernel(scratch=lambda job: job.channels + _PADDING)
def lrn(job: Lrn, task: int, tasks: int, scratch: Floats) -> None:
    channels, squares = job.channels, scratch + LANES
    zero_floats(scratch, channels + _PADDING)
    for row in task_range(job.rows, task, tasks):
        x, y = job.x + row * channels, job.y + row * channels
        store_squares(x, squares, channels)
        for channel in range(0, channels, LANES):
            root, count = inverse_fourth_root(job, squares + channel), channels - channel
            store(y + channel, count, load(x + channel, count) * root * root * root)


@kernel(scratch=lambda job: 2 * (job.channels + _PADDING))
def lrn_gradient(job: LrnGradient, task: int, tasks: int, scratch: Floats) -> None:
    forward, channels = job.lrn, job.channels
    squares = scratch + LANES
    ratios = scratch + (LANES + channels + _PADDING)  # dy·y / scale, as in Caffe
    zero_floats(scratch, 2 * (channels + _PADDING))
    for row in task_range(job.rows, task, tasks):
        x, dy, dx = forward.x + row * channels, job.dy + row * channels, job.dx + row * channels
        store_squares(x, squares, channels)
        for channel in range(0, channels, LANES):
            root, count = inverse_fourth_root(forward, squares + channel), channels - channel
            direct = load(dy + channel, count) * root * root * root
            store(dx + channel, count, direct)
            store(ratios + channel, count, direct * load(x + channel, count) * (root * root) * (root * root))
        for channel in range(0, channels, LANES):
            count = channels - channel
            ratio_sum = window_sum(ratios + channel, forward.radius) * (-1.5 * forward.alpha_over_n)
            store(dx + channel, count, fma(ratio_sum, load(x + channel, count), load(dx + channel, count)))

"""Depthwise convolution, which has one filter for each channel, and its weight gradient. Lanes are channels."""

from typing import NamedTuple

from caffe_kernels.cpu.jit.language import TWO_REGISTERS, Constexpr, Vector, fma, inline, load, splat, store
from caffe_kernels.cpu.jit.memory import prefetch_floats, zero_floats
from caffe_kernels.cpu.ops.epilogue import apply_epilogue, channel_constants
from caffe_kernels.cpu.runtime.kernel import kernel, parts, task_range
from caffe_kernels.geometry import ConvGeometry, point_count, tap_count
from caffe_kernels.jobs import Epilogue, Floats

WIDTH = TWO_REGISTERS
STRIP = 4  # Four neighbouring output pixels share each load of a weight.


class Depthwise(NamedTuple):
    geometry: ConvGeometry
    packed: Floats  # (taps, channels)
    epilogue: Epilogue
    y: Floats
    stride: Constexpr  # the horizontal stride of an undilated filter of width 3, whose loops are unrolled; else 0


class DepthwiseWeightGradient(NamedTuple):
    """The weight gradient, as `parts` partial sums over the image rows, each of shape (taps, channels)."""

    geometry: ConvGeometry
    dy: Floats
    partials: Floats
    parts: int


def depthwise_tasks(geometry: ConvGeometry) -> int:
    return min(parts(point_count(geometry), geometry.channels), geometry.images * geometry.down.points)


@inline
def load_pixel(geometry: ConvGeometry, line: Floats, w: int, count: int) -> Vector:
    inside = (w >= 0) & (w < geometry.across.extent)
    return load(line + w * geometry.channels if inside else geometry.zeros, count, WIDTH)


@inline
def convolve_strip(job: Depthwise, image: int, i: int, j: int, channel: int, count: int) -> None:
    geometry, down, across, channels = job.geometry, job.geometry.down, job.geometry.across, job.geometry.channels
    taps, step, stride = (3, 1, int(job.stride)) if int(job.stride) else (across.taps, across.step, across.stride)
    a = b = c = d = splat(0, WIDTH)
    for r in range(down.taps):
        h = down.origin + i * down.stride + r * down.step
        line = geometry.x + ((image * down.extent + h) * across.extent * channels + channel)
        if not 0 <= h < down.extent:
            continue
        for s in range(taps):
            weight = load(job.packed + ((r * taps + s) * channels + channel), count, WIDTH)
            w = across.origin + j * stride + s * step
            a = fma(load_pixel(geometry, line, w, count), weight, a)
            b = fma(load_pixel(geometry, line, w + stride, count), weight, b)
            c = fma(load_pixel(geometry, line, w + 2 * stride, count), weight, c)
            d = fma(load_pixel(geometry, line, w + 3 * stride, count), weight, d)
    # Only the window's lowest rows are not yet cached, so they are prefetched two strips ahead.
    ahead = (across.origin + (j + 2 * STRIP) * stride) * channels + channel
    for r in range(min(down.stride, down.taps)):
        h = down.origin + i * down.stride + max((down.taps - 1) * down.step, 0) - r
        for w in range(STRIP * min(stride, taps)):
            offset = ((image * down.extent + h) * across.extent + w) * channels + ahead
            prefetch_floats(geometry.x + offset, int(WIDTH))
    constants, sums = channel_constants(job.epilogue, channel, count, WIDTH), (a, b, c, d)
    for point in range(STRIP):
        if j + point < across.points:
            at = image * geometry.image_step + i * down.target_step + (j + point) * across.target_step + channel
            prefetch_floats(job.y + (at + 2 * STRIP * across.target_step), int(WIDTH))
            store(job.y + at, count, apply_epilogue(sums[point], constants, job.epilogue, at, count, WIDTH))


@kernel(tasks=lambda job: depthwise_tasks(job.geometry))
def depthwise(job: Depthwise, task: int, tasks: int, scratch: Floats) -> None:
    geometry, whole = job.geometry, job.geometry.channels // int(WIDTH) * int(WIDTH)
    for line in task_range(geometry.images * geometry.down.points, task, tasks):
        image, i = divmod(line, geometry.down.points)
        for j in range(0, geometry.across.points, STRIP):
            for channel in range(0, whole, int(WIDTH)):
                convolve_strip(job, image, i, j, channel, int(WIDTH))
            if whole < geometry.channels:
                convolve_strip(job, image, i, j, whole, geometry.channels - whole)


@inline
def accumulate_taps(geometry: ConvGeometry, line: Floats, dy: Floats, first_tap: int, sums: Floats, count: int) -> None:
    """Adds one image row's terms to the gradients of three neighbouring taps, which share each load of dy."""
    across, channels = geometry.across, geometry.channels
    a = b = c = splat(0, WIDTH)
    for j in range(across.points):
        gradient, w = load(dy + j * channels, count, WIDTH), across.origin + j * across.stride + first_tap * across.step
        a = fma(load_pixel(geometry, line, w, count), gradient, a)
        b = fma(load_pixel(geometry, line, w + across.step, count), gradient, b)
        c = fma(load_pixel(geometry, line, w + 2 * across.step, count), gradient, c)
    totals = a, b, c
    for tap in range(min(3, across.taps - first_tap)):
        target = sums + (first_tap + tap) * channels
        store(target, count, totals[tap] + load(target, count, WIDTH))


@kernel(tasks=lambda job: job.parts)
def depthwise_weight_gradient(job: DepthwiseWeightGradient, task: int, tasks: int, scratch: Floats) -> None:
    geometry, down, across, channels = job.geometry, job.geometry.down, job.geometry.across, job.geometry.channels
    partial = job.partials + task * tap_count(geometry) * channels
    zero_floats(partial, tap_count(geometry) * channels)
    for line in task_range(geometry.images * down.points, task, tasks):
        image, i = divmod(line, down.points)
        for channel in range(0, channels, int(WIDTH)):
            dy = job.dy + (line * across.points * channels + channel)
            for r in range(down.taps):
                h = down.origin + i * down.stride + r * down.step
                x = geometry.x + ((image * down.extent + h) * across.extent * channels + channel)
                sums = partial + (r * across.taps * channels + channel)
                for s in range(0, across.taps if 0 <= h < down.extent else 0, 3):
                    accumulate_taps(geometry, x, dy, s, sums, channels - channel)

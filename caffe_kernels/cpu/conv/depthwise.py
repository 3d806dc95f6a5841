"""Kernels for convolutions with one filter for each channel, whose vectors run along the channels."""

from typing import NamedTuple

from caffe_kernels.cpu.jit.language import TWO_REGISTERS, Vector, Width, fma, inline, lanes, load, share, splat, store
from caffe_kernels.cpu.ops.channels import finished, rescaler
from caffe_kernels.cpu.ops.movement import prefetch_floats, zero_floats
from caffe_kernels.cpu.runtime.kernel import kernel, parts
from caffe_kernels.geometry import ConvGeometry, point_count, tap_count
from caffe_kernels.jobs import Epilogue, Floats

WIDTH = TWO_REGISTERS
STRIP = 4  # neighbouring points at a time, which share each load of a weight


class Depthwise(NamedTuple):
    geometry: ConvGeometry
    packed: Floats  # (taps, channels)
    epilogue: Epilogue
    y: Floats
    stride: Width  # along a line, for the usual three neighbouring taps, whose loops are then unrolled; else 0


class DepthwiseWeightGradient(NamedTuple):
    """The filters' gradient, as `parts` partial sums over the lines, each (taps, channels)."""

    geometry: ConvGeometry
    dy: Floats
    partials: Floats
    parts: int


def line_parts(geometry: ConvGeometry) -> int:
    return min(parts(point_count(geometry), geometry.channels), geometry.images * geometry.down.points)


@inline
def pixel(geometry: ConvGeometry, line: Floats, w: int, count: int) -> Vector:
    inside = (w >= 0) & (w < geometry.across.extent)
    return load(line + w * geometry.channels if inside else geometry.zeros, count, WIDTH)


@inline
def convolve_strip(job: Depthwise, image: int, i: int, j: int, channel: int, count: int) -> None:
    geometry, down, across, channels = job.geometry, job.geometry.down, job.geometry.across, job.geometry.channels
    taps, step, stride = (3, 1, lanes(job.stride)) if lanes(job.stride) else (across.taps, across.step, across.stride)
    a = b = c = d = splat(0, WIDTH)
    for r in range(down.taps):
        h = down.origin + i * down.stride + r * down.step
        line = geometry.x + ((image * down.extent + h) * across.extent * channels + channel)
        if not 0 <= h < down.extent:
            continue
        for s in range(taps):
            weight = load(job.packed + ((r * taps + s) * channels + channel), count, WIDTH)
            w = across.origin + j * stride + s * step
            a = fma(pixel(geometry, line, w, count), weight, a)
            b = fma(pixel(geometry, line, w + stride, count), weight, b)
            c = fma(pixel(geometry, line, w + 2 * stride, count), weight, c)
            d = fma(pixel(geometry, line, w + 3 * stride, count), weight, d)
    # The lowest line is new to the cache, so that of the strip after next is sent for.
    ahead = (across.origin + (j + 2 * STRIP) * stride) * channels + channel
    for r in range(min(down.stride, down.taps)):
        h = down.origin + i * down.stride + max((down.taps - 1) * down.step, 0) - r
        for w in range(STRIP * min(stride, taps)):
            prefetch_floats(
                geometry.x + (((image * down.extent + h) * across.extent + w) * channels + ahead), lanes(WIDTH)
            )
    numbers, sums = rescaler(job.epilogue, channel, count, WIDTH), (a, b, c, d)
    for point in range(STRIP):
        if j + point < across.points:
            at = image * geometry.image_step + i * down.target_step + (j + point) * across.target_step + channel
            prefetch_floats(job.y + (at + 2 * STRIP * across.target_step), lanes(WIDTH))
            store(job.y + at, count, finished(sums[point], numbers, job.epilogue, at, count, WIDTH))


@kernel(tasks=lambda job: line_parts(job.geometry))
def depthwise(job: Depthwise, task: int, tasks: int, scratch: Floats) -> None:
    geometry, whole = job.geometry, job.geometry.channels // lanes(WIDTH) * lanes(WIDTH)
    for line in share(geometry.images * geometry.down.points, task, tasks):
        image, i = divmod(line, geometry.down.points)
        for j in range(0, geometry.across.points, STRIP):
            for channel in range(0, whole, lanes(WIDTH)):
                convolve_strip(job, image, i, j, channel, lanes(WIDTH))
            if whole < geometry.channels:
                convolve_strip(job, image, i, j, whole, geometry.channels - whole)


@inline
def correlate_line(geometry: ConvGeometry, line: Floats, dy: Floats, first_tap: int, sums: Floats, count: int) -> None:
    """Adds to the sums of three neighbouring taps, which share each load of the gradient."""
    across, channels = geometry.across, geometry.channels
    a = b = c = splat(0, WIDTH)
    for j in range(across.points):
        gradient, w = load(dy + j * channels, count, WIDTH), across.origin + j * across.stride + first_tap * across.step
        a = fma(pixel(geometry, line, w, count), gradient, a)
        b = fma(pixel(geometry, line, w + across.step, count), gradient, b)
        c = fma(pixel(geometry, line, w + 2 * across.step, count), gradient, c)
    totals = a, b, c
    for tap in range(min(3, across.taps - first_tap)):
        target = sums + (first_tap + tap) * channels
        store(target, count, totals[tap] + load(target, count, WIDTH))


@kernel(tasks=lambda job: job.parts)
def depthwise_correlate(job: DepthwiseWeightGradient, task: int, tasks: int, scratch: Floats) -> None:
    geometry, down, across, channels = job.geometry, job.geometry.down, job.geometry.across, job.geometry.channels
    partial = job.partials + task * tap_count(geometry) * channels
    zero_floats(partial, tap_count(geometry) * channels)
    for line in share(geometry.images * down.points, task, tasks):
        image, i = divmod(line, down.points)
        for channel in range(0, channels, lanes(WIDTH)):
            dy = job.dy + (line * across.points * channels + channel)
            for r in range(down.taps):
                h = down.origin + i * down.stride + r * down.step
                x = geometry.x + ((image * down.extent + h) * across.extent * channels + channel)
                for s in range(0, across.taps if 0 <= h < down.extent else 0, 3):
                    correlate_line(
                        geometry, x, dy, s, partial + (r * across.taps * channels + channel), channels - channel
                    )

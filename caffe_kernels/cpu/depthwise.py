"""Kernels for convolutions with one filter for each channel, whose vectors run along the channels."""

from typing import NamedTuple

from caffe_kernels.cpu.channels import finished
from caffe_kernels.cpu.kernel import kernel, parts
from caffe_kernels.cpu.language import TWO_REGISTERS, as_longs, fma, lanes, load, share, splat, store
from caffe_kernels.cpu.movement import zero_floats
from caffe_kernels.cpu.sweep import locate, source
from caffe_kernels.jobs import Epilogue, Floats
from caffe_kernels.sweep import Sweep, point_count, tap_count

WIDTH = TWO_REGISTERS
CHUNK = 16  # points at a time


class Depthwise(NamedTuple):
    sweep: Sweep
    packed: Floats  # (taps, channels)
    epilogue: Epilogue
    y: Floats


class DepthwiseCorrelate(NamedTuple):
    """The filters' gradient, as `parts` partial sums over the points, each (taps, channels)."""

    sweep: Sweep
    dy: Floats
    partials: Floats
    parts: int


def _table_floats(job: Depthwise | DepthwiseCorrelate) -> int:
    return 2 * (tap_count(job.sweep) + 1) * CHUNK


@kernel(tasks=lambda job: parts(point_count(job.sweep), job.sweep.channels), scratch=_table_floats)
def depthwise(job: Depthwise, task: int, tasks: int, scratch: Floats) -> None:
    sweep, channels, taps, table = job.sweep, job.sweep.channels, tap_count(job.sweep), as_longs(scratch)
    points = share(point_count(sweep), task, tasks)
    for first in range(points.start, points.stop, CHUNK):
        chunk = min(CHUNK, points.stop - first)
        locate(sweep, first, chunk, table, CHUNK)
        for point in range(chunk):
            for channel in range(0, channels, lanes(WIDTH)):
                value, count = splat(0, WIDTH), channels - channel
                for tap in range(taps):
                    x = load(source(sweep, table[tap * CHUNK + point], channel), count, WIDTH)
                    value = fma(x, load(job.packed + (tap * channels + channel), count, WIDTH), value)
                offset = table[taps * CHUNK + point] + channel
                store(job.y + offset, count, finished(value, job.epilogue, channel, offset, count, WIDTH))


@kernel(tasks=lambda job: job.parts, scratch=_table_floats)
def depthwise_correlate(job: DepthwiseCorrelate, task: int, tasks: int, scratch: Floats) -> None:
    sweep, channels, taps, table = job.sweep, job.sweep.channels, tap_count(job.sweep), as_longs(scratch)
    points, partial = share(point_count(sweep), task, tasks), job.partials + task * taps * channels
    zero_floats(partial, taps * channels)
    for first in range(points.start, points.stop, CHUNK):
        chunk = min(CHUNK, points.stop - first)
        locate(sweep, first, chunk, table, CHUNK)
        for channel in range(0, channels, lanes(WIDTH)):
            dy, count = job.dy + (first * channels + channel), channels - channel
            for tap in range(taps):
                value, target = splat(0, WIDTH), partial + (tap * channels + channel)
                for point in range(chunk):
                    x = load(source(sweep, table[tap * CHUNK + point], channel), count, WIDTH)
                    value = fma(x, load(dy + point * channels, count, WIDTH), value)
                store(target, count, value + load(target, count, WIDTH))

"""Where a convolution reads and writes, described so that forward and the data's gradient are the same loop."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_core.ops import Window
from caffe_kernels.cpu.language import Longs, inline
from caffe_kernels.jobs import Floats


class Axis(NamedTuple):
    """Tap t of point i reads position origin + i·stride + t·step, or zero outside the extent."""

    points: int
    taps: int
    origin: int
    stride: int
    step: int
    extent: int
    target_step: int  # floats between the results of neighbouring points


class Sweep(NamedTuple):
    images: int
    down: Axis
    across: Axis
    x: Floats
    channels: int  # of x
    zeros: Floats  # read in place of padding
    image_step: int  # floats between the results of neighbouring images


class Phase(NamedTuple):
    """A sweep, the array that its first point goes to, and the filter's tap behind each of its own."""

    sweep: Sweep
    target: Array
    taps: Array


@inline
def point_count(sweep: Sweep) -> int:
    return sweep.images * sweep.down.points * sweep.across.points


@inline
def tap_count(sweep: Sweep) -> int:
    return sweep.down.taps * sweep.across.taps


@inline
def locate(sweep: Sweep, first: int, count: int, table: Longs, step: int) -> None:
    """Tabulate offsets for `count` points: a row of `step` for each tap (−1 in the padding), then the results'."""
    down, across = sweep.down, sweep.across
    line, j = divmod(first, across.points)
    image, i = divmod(line, down.points)
    for point in range(count):
        for r in range(down.taps):
            h = down.origin + i * down.stride + r * down.step
            for s in range(across.taps):
                w = across.origin + j * across.stride + s * across.step
                offset = ((image * down.extent + h) * across.extent + w) * sweep.channels
                inside = (h >= 0) & (h < down.extent) & (w >= 0) & (w < across.extent)
                table[(r * across.taps + s) * step + point] = offset if inside else -1
        table[tap_count(sweep) * step + point] = (
            image * sweep.image_step + i * down.target_step + j * across.target_step
        )
        j += 1
        if j == across.points:
            i, j = i + 1, 0
            if i == down.points:
                image, i = image + 1, 0


@inline
def source(sweep: Sweep, offset: int, channel: int) -> Floats:
    return sweep.x + (offset + channel) if offset >= 0 else sweep.zeros


def forward_phase(window: Window, x: Array, y: Array, zeros: Array) -> Phase:
    origins, steps = [-pad for pad in window.pad], _steps(y)
    sizes = (y.shape[1:3], window.kernel, origins, window.stride, window.dilation, x.shape[1:3], steps[1:3])
    down, across = map(Axis, *sizes)
    return Phase(Sweep(len(x), down, across, x, x.shape[3], zeros, steps[0]), y, np.arange(math.prod(window.kernel)))


def backward_phases(window: Window, dy: Array, dx: Array, zeros: Array) -> Iterator[Phase]:
    """Input positions that are equal modulo the stride meet the same taps, so each such class is one sweep."""
    steps = _steps(dx)

    def classes(axis: int) -> Iterator[tuple[int, Axis, list[int]]]:
        kernel, stride, pad, dilation = (sizes[axis] for sizes in window)
        size, step = dx.shape[axis + 1], -dilation // math.gcd(stride, dilation)
        for first in range(min(stride, size)):
            taps = [tap for tap in range(kernel) if (first + pad - tap * dilation) % stride == 0]
            origin = (first + pad - taps[0] * dilation) // stride if taps else 0
            points = len(range(first, size, stride))
            yield (first, Axis(points, len(taps), origin, 1, step, dy.shape[axis + 1], stride * steps[axis + 1]), taps)

    for top, down, rows in classes(0):
        for left, across, columns in classes(1):
            sweep = Sweep(len(dy), down, across, dy, dy.shape[3], zeros, steps[0])
            yield Phase(
                sweep, dx[:, top:, left:], np.array([r * window.kernel[1] + s for r in rows for s in columns], np.int64)
            )


def _steps(array: Array) -> list[int]:
    return [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]

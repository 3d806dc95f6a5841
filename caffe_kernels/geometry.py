"""Where a convolution reads and writes, described so that one kernel does both forward and the data gradient.

A point is one pixel of the result. A tap is one position in the filter's window.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv, Window
from caffe_kernels.jobs import Epilogue, Floats, Values
from caffe_kernels.sizes import pixel_step


class Axis(NamedTuple):
    """Tap t of point i reads position origin + i·stride + t·step, or zero outside the extent."""

    points: int
    taps: int
    origin: int
    stride: int
    step: int
    extent: int
    target_step: int  # floats between the results of neighbouring points


class ConvGeometry(NamedTuple):
    """The input array and both axes. `down` is the vertical one."""

    images: int
    down: Axis
    across: Axis
    x: Values
    channels: int  # elements between the pixels of x
    zeros: Floats  # which the CPU reads in place of padding
    image_step: int  # floats between the results of neighbouring images


class Phase(NamedTuple):
    """One run of the kernel. Forward is one phase, and the data gradient of a strided convolution is several."""

    geometry: ConvGeometry
    target: Array  # the result, from this phase's first point on
    taps: Array  # for each of the geometry's taps, its index in Caffe's filter
    corner: tuple[int, int] = (0, 0)  # of the target, in the whole result

    def aligned(self, epilogue: Epilogue) -> Epilogue:
        """The epilogue, with its addend and its mask starting at the same pixel as the target."""
        arrays: dict[str, Array] = {"addend": epilogue.addend, "mask": epilogue.mask}
        top, left = self.corner
        return epilogue._replace(**{name: each[:, top:, left:] for name, each in arrays.items() if each is not None})


class FilterView(NamedTuple):
    """Caffe's weights as (groups, output channels, input channels or `depth`, taps), with the first three strides."""

    weights: Floats
    groups: int
    outputs: int
    depth: int
    group_step: int
    output_step: int
    depth_step: int


def filter_view(op: Conv, weights: Array, transposed: bool) -> FilterView:
    """With `transposed`, input and output channels change places, as the data gradient needs."""
    outputs, depth, taps = len(weights) // op.groups, weights.shape[1], math.prod(op.window.kernel)
    if transposed:
        return FilterView(weights, op.groups, depth, outputs, outputs * depth * taps, taps, depth * taps)
    return FilterView(weights, op.groups, outputs, depth, outputs * depth * taps, depth * taps, taps)


def point_count(geometry: ConvGeometry) -> int:
    return geometry.images * geometry.down.points * geometry.across.points


def tap_count(geometry: ConvGeometry) -> int:
    return geometry.down.taps * geometry.across.taps


def forward_phase(window: Window, x: Array, y: Array, zeros: Array) -> Phase:
    origins, steps = [-pad for pad in window.pad], _steps(y)
    sizes = (y.shape[1:3], window.kernel, origins, window.stride, window.dilation, x.shape[1:3], steps[1:3])
    down, across = map(Axis, *sizes)
    return Phase(
        ConvGeometry(len(x), down, across, x, pixel_step(x), zeros, steps[0]), y, np.arange(math.prod(window.kernel))
    )


def backward_phases(window: Window, dy: Array, dx: Array, zeros: Array) -> Iterator[Phase]:
    """Input positions that are equal modulo the stride meet the same taps, so each such class is one phase."""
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
            geometry = ConvGeometry(len(dy), down, across, dy, pixel_step(dy), zeros, steps[0])
            taps = np.array([r * window.kernel[1] + s for r in rows for s in columns], np.int64)
            yield Phase(geometry, dx[:, top:, left:], taps, (top, left))


def _steps(array: Array) -> list[int]:
    return [math.prod(array.shape[axis + 1 : 3]) * pixel_step(array) for axis in range(3)]

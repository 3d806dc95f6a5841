"""Where a convolution reads and writes, described so that forward and the data's gradient are the same loop."""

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
    images: int
    down: Axis
    across: Axis
    x: Values
    channels: int  # between the pixels of x
    zeros: Floats  # which the CPU reads in place of padding
    image_step: int  # floats between the results of neighbouring images


class Phase(NamedTuple):
    """A geometry, the array that its first point goes to, and the filter's tap behind each of its own."""

    geometry: ConvGeometry
    target: Array
    taps: Array
    corner: tuple[int, int] = (0, 0)  # of the target, in the whole result

    def aligned(self, epilogue: Epilogue) -> Epilogue:
        """The epilogue with its arrays of the result's shape starting where the target does."""
        arrays: dict[str, Array] = {"addend": epilogue.addend, "mask": epilogue.mask}
        top, left = self.corner
        return epilogue._replace(**{name: each[:, top:, left:] for name, each in arrays.items() if each is not None})


class FilterView(NamedTuple):
    """Caffe's filters as (groups, outputs, depth, taps), with the distance between neighbours on three axes."""

    weights: Floats
    groups: int
    outputs: int
    depth: int
    group_step: int
    output_step: int
    depth_step: int


def filter_view(op: Conv, weights: Array, turned: bool) -> FilterView:
    """With `turned`, the filters' inputs count as their outputs."""
    outputs, depth, taps = len(weights) // op.groups, weights.shape[1], math.prod(op.window.kernel)
    if turned:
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
    """Input positions that are equal modulo the stride meet the same taps, so each such class is one geometry."""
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

"""Winograd's convolution: a quarter of the products for 3×3 filters, and about a third for 5×5.

Patches and filters are transformed to 36 points, at each of which the channels make one matrix product.

Every output of a tile gets rounding errors from the whole patch, and different ones at each place in the tile.
A direct convolution keeps zeros, ties and the surroundings of a NaN or an outlier exact, so the tiles where
that would show are computed directly.
"""

import math
from typing import NamedTuple

from caffe_kernels.cpu.conv.cook_toom import FROM_FILTER, FROM_PATCH, SIDE, TO_OUTPUTS
from caffe_kernels.cpu.conv.microkernel import ROWS, accumulate, empty_tile, following, multiply_panel
from caffe_kernels.cpu.conv.winograd_tiles import (
    POINTS,
    Images,
    Place,
    Tiles,
    are_equal,
    corner,
    has_flat_window,
    moved,
    odd_lines,
    pixel,
    transform_square,
)
from caffe_kernels.cpu.jit.language import Width, absolute, inline, lanes, load, share, store, total, transform
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import finished, prefetch_operands, rescaler
from caffe_kernels.cpu.runtime.kernel import busy_tasks, kernel
from caffe_kernels.jobs import Epilogue, Floats
from caffe_kernels.sizes import ceil_div

_MOST_CONTRAST = 16  # between a tile's mean output and its smallest, beyond which that one is too inexact
_VARIED, _FLAT, _REPEATED = range(3)  # A repeated patch is flat, and the same as the one before it.


class TransformFilters(NamedTuple):
    """From (panels, taps², depth, width) to (panels, points, depth, width)."""

    panels: int
    size: int  # depth · width
    packed: Floats
    transformed: Floats
    taps: Width


class Winograd(NamedTuple):
    """A task makes one block of one group's tiles, for one share of the filters' panels."""

    tiles: Tiles
    x: Images
    y: Images
    groups: int
    depth: int
    outputs: int  # in each group
    packed: Floats  # the filters, as a direct convolution reads them
    transformed: Floats
    epilogue: Epilogue
    block: int
    shares: int
    taps: Width
    width: Width


@kernel(tasks=lambda job: min(ceil_div(job.panels * job.size, 2048), busy_tasks()))
def transform_filters(job: TransformFilters, task: int, tasks: int, scratch: Floats) -> None:
    size, taps = job.size, lanes(job.taps)
    for vector in share(job.panels * size // LANES, task, tasks):
        panel, at = divmod(vector * LANES, size)
        source, target = job.packed + (panel * taps * taps * size + at), job.transformed + (panel * POINTS * size + at)
        transform(FROM_FILTER, job.taps, source, taps * size, size, target, SIDE * size, size)


def _floats_of_winograd(job: Winograd) -> int:
    planes = odd_lines(job.block * odd_lines(job.depth)) + odd_lines(job.block * job.width)
    return POINTS * (job.width + planes) + job.block


@inline
def patch_of(job: Winograd, tile: int, group: int) -> Place:
    offset, h, w = corner(job.x, job.tiles, tile)
    return offset + group * job.depth, h, w


@inline
def extent(job: Winograd, patch: Place) -> tuple[int, int]:
    """The height and the width of the tile's part inside the output."""
    side = SIDE + 1 - lanes(job.taps)
    return min(side, job.y.height + job.x.top - patch[1]), min(side, job.y.width + job.x.left - patch[2])


@inline
def is_exact_enough(job: Winograd, results: Floats, size: tuple[int, int], columns: int, is_flat: bool) -> bool:
    side, whole, smallest = SIDE + 1 - lanes(job.taps), 0.0, math.inf
    for i in range(side):
        for j in range(side):
            norm = total(absolute(load(results + (i * side + j) * lanes(job.width), columns, job.width)))
            whole += norm
            smallest = min(smallest, norm if i < size[0] and j < size[1] else math.inf)
    return whole == 0 or (not is_flat and whole < smallest * (_MOST_CONTRAST * side * side))


@inline
def tapped(job: Winograd, patch: Place, output: int, tap: int) -> Floats:
    taps, side = lanes(job.taps), SIDE + 1 - lanes(job.taps)
    i, j = divmod(min(output, side * side - 1), side)
    return pixel(job.x, moved(job.x, patch, i + tap // taps, j + tap % taps))


@inline
def convolve_directly(job: Winograd, patch: Place, filters: Floats, results: Floats) -> None:
    taps, width, side = lanes(job.taps), lanes(job.width), SIDE + 1 - lanes(job.taps)
    for first in range(0, side * side, ROWS):
        sums = empty_tile(job.width)
        for tap in range(taps * taps):
            near = (
                tapped(job, patch, first, tap),
                tapped(job, patch, first + 1, tap),
                tapped(job, patch, first + 2, tap),
            )
            far = (
                tapped(job, patch, first + 3, tap),
                tapped(job, patch, first + 4, tap),
                tapped(job, patch, first + 5, tap),
            )
            b = filters + tap * job.depth * width
            sums = accumulate(sums, near + far, 1, b, width, job.depth, width, ((b, 0), (b, 0)), job.width)
        for row in range(ROWS):
            store(results + (first + row) * width, width, sums[row])


@inline
def store_tile(job: Winograd, results: Floats, offset: int, size: tuple[int, int], channel: int, columns: int) -> None:
    y, side, numbers = job.y, SIDE + 1 - lanes(job.taps), rescaler(job.epilogue, channel, columns, job.width)
    for i in range(size[0]):
        for j in range(size[1]):
            value = load(results + (i * side + j) * lanes(job.width), lanes(job.width), job.width)
            at = offset + i * y.line_step + j * y.pixel_step + channel
            prefetch_operands(job.epilogue, y.x, at + side * y.pixel_step, lanes(job.width))
            store(y.x + at, columns, finished(value, numbers, job.epilogue, at, columns, job.width))


@kernel(tasks=lambda job: ceil_div(job.tiles.total, job.block) * job.groups * job.shares, scratch=_floats_of_winograd)
def winograd(job: Winograd, task: int, tasks: int, scratch: Floats) -> None:
    depth, width, taps, side = job.depth, lanes(job.width), lanes(job.taps), SIDE + 1 - lanes(job.taps)
    first, group = task // job.shares // job.groups * job.block, task // job.shares % job.groups
    count, panels, row = min(job.block, job.tiles.total - first), ceil_div(job.outputs, width), odd_lines(depth)
    patch_plane, product_plane = odd_lines(job.block * row), odd_lines(job.block * width)
    results, patches = scratch, scratch + POINTS * width
    products = patches + POINTS * patch_plane
    kinds = products + POINTS * product_plane
    for tile in range(count):
        patch = offset, h, w = patch_of(job, first + tile, group)
        for k in range(0, depth, LANES):
            place, target = (offset + k, h, w), patches + (tile * row + k)
            transform_square(FROM_PATCH, job.taps, job.x, place, SIDE, depth - k, target, patch_plane, scratch)
        kinds[tile] = _FLAT if has_flat_window(job.x, patch, extent(job, patch), taps, depth) else _VARIED
        follows_flat = kinds[tile] == _FLAT and tile > 0 and kinds[tile - 1] != _VARIED
        if follows_flat and are_equal(job.x, patch, patch_of(job, first + tile - 1, group), SIDE, SIDE, depth):
            kinds[tile] = _REPEATED
    for panel in share(panels, task % job.shares, job.shares):
        for point in range(POINTS):
            a, c = patches + point * patch_plane, products + point * product_plane
            b = job.transformed + ((group * panels + panel) * POINTS + point) * depth * width
            ahead = (a + ROWS * row, ROWS, ROWS * row), following(b + depth * width, depth)
            multiply_panel(a, row, 1, b, width, c, width, (count, width, depth), False, ahead[0], ahead[1], job.width)
        columns = job.outputs - panel * width
        for tile in range(count):
            offset, h, w = corner(job.y, job.tiles, first + tile)
            size = min(side, job.y.height - h), min(side, job.y.width - w)
            if kinds[tile] != _REPEATED:
                for column in range(0, min(columns, width), LANES):
                    source, target = products + (tile * width + column), results + column
                    transform(
                        TO_OUTPUTS, job.taps, source, SIDE * product_plane, product_plane, target, side * width, width
                    )
                if not is_exact_enough(job, results, size, columns, kinds[tile] == _FLAT):
                    filters = job.packed + (group * panels + panel) * taps * taps * depth * width
                    convolve_directly(job, patch_of(job, first + tile, group), filters, results)
            store_tile(job, results, offset, size, group * job.outputs + panel * width, columns)

"""Winograd's convolution: a quarter of the multiplications for 3×3 filters, and about a third for 5×5.

Patches and filters are transformed to 36 points, and each point needs one GEMM over the channels.

Every output of a tile gets rounding errors from the whole patch, and different ones at each position in the tile.
A direct convolution keeps zeros, ties and the surroundings of a NaN or an outlier exact, so the tiles where
the difference would show are computed directly.
"""

import math
from typing import NamedTuple

from caffe_kernels.cpu.conv import winograd_tiles as tiling
from caffe_kernels.cpu.conv.microkernel import ROWS, accumulate, empty_tile, multiply_panel
from caffe_kernels.cpu.conv.winograd_tiles import Images, Pixel, Tiles, corner, padded_step, transform_square
from caffe_kernels.cpu.jit.cook_toom import FROM_FILTER, FROM_PATCH, POINTS, SIDE, TO_OUTPUTS
from caffe_kernels.cpu.jit.language import Constexpr, fabs, inline, load, reduce_add, store, transform
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES
from caffe_kernels.cpu.ops.epilogue import apply_epilogue, channel_constants, prefetch_operands
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.jobs import Epilogue, Floats
from caffe_kernels.sizes import ceil_div

_MAX_CONTRAST = 16  # An output that is this many times smaller than its tile's mean has too large a relative error.
# A _CONSTANT patch has a constant window. A _REPEATED one also equals the previous patch, whose results it reuses.
_VARIED, _CONSTANT, _REPEATED = range(3)


class TransformFilters(NamedTuple):
    """Transforms packed filters from (panels, taps², depth, width) to (panels, POINTS, depth, width)."""

    panels: int
    size: int  # depth · width
    packed: Floats
    transformed: Floats
    taps: Constexpr


class Winograd(NamedTuple):
    """A task computes `block` tiles of one group, for one of `slices` slices of the panels of output channels."""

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
    slices: int
    taps: Constexpr
    width: Constexpr


@kernel(tasks=lambda job: min(ceil_div(job.panels * job.size, 2048), max_tasks()))
def transform_filters(job: TransformFilters, task: int, tasks: int, scratch: Floats) -> None:
    size, taps = job.size, int(job.taps)
    for vector in task_range(job.panels * size // LANES, task, tasks):
        panel, at = divmod(vector * LANES, size)
        source, target = job.packed + (panel * taps * taps * size + at), job.transformed + (panel * POINTS * size + at)
        transform(FROM_FILTER, job.taps, source, taps * size, size, target, SIDE * size, size)


def _scratch_floats(job: Winograd) -> int:
    planes = padded_step(job.block * padded_step(job.depth)) + padded_step(job.block * job.width)
    return POINTS * (job.width + planes) + job.block


@inline
def patch_of(job: Winograd, tile: int, group: int) -> Pixel:
    offset, h, w = corner(job.x, job.tiles, tile)
    return offset + group * job.depth, h, w


@inline
def valid_size(job: Winograd, patch: Pixel) -> tuple[int, int]:
    """The height and the width of the tile's part inside the output."""
    side = SIDE + 1 - int(job.taps)
    return min(side, job.y.height + job.x.top - patch[1]), min(side, job.y.width + job.x.left - patch[2])


@inline
def is_exact_enough(job: Winograd, results: Floats, size: tuple[int, int], columns: int, is_constant: bool) -> bool:
    side, norm_sum, smallest = SIDE + 1 - int(job.taps), 0.0, math.inf
    for i in range(side):
        for j in range(side):
            norm = reduce_add(fabs(load(results + (i * side + j) * int(job.width), columns, job.width)))
            norm_sum += norm
            smallest = min(smallest, norm if i < size[0] and j < size[1] else math.inf)
    return norm_sum == 0 or (not is_constant and norm_sum < smallest * (_MAX_CONTRAST * side * side))


@inline
def tap_input(job: Winograd, patch: Pixel, output: int, tap: int) -> Floats:
    taps, side = int(job.taps), SIDE + 1 - int(job.taps)
    i, j = divmod(min(output, side * side - 1), side)
    return tiling.pointer_to(job.x, tiling.moved(job.x, patch, i + tap // taps, j + tap % taps))


@inline
def convolve_directly(job: Winograd, patch: Pixel, filters: Floats, results: Floats) -> None:
    taps, width, side = int(job.taps), int(job.width), SIDE + 1 - int(job.taps)
    for first in range(0, side * side, ROWS):
        sums = empty_tile(job.width)
        for tap in range(taps * taps):
            a0, a1 = tap_input(job, patch, first, tap), tap_input(job, patch, first + 1, tap)
            a2, a3 = tap_input(job, patch, first + 2, tap), tap_input(job, patch, first + 3, tap)
            a4, a5 = tap_input(job, patch, first + 4, tap), tap_input(job, patch, first + 5, tap)
            a, b = (a0, a1, a2, a3, a4, a5), filters + tap * job.depth * width
            sums = accumulate(sums, a, 1, (b, width), job.depth, width, ((b, 0), (b, 0)), job.width)
        for row in range(ROWS):
            store(results + (first + row) * width, width, sums[row])


@inline
def store_tile(job: Winograd, results: Floats, offset: int, size: tuple[int, int], channel: int, columns: int) -> None:
    y, side, constants = job.y, SIDE + 1 - int(job.taps), channel_constants(job.epilogue, channel, columns, job.width)
    for i in range(size[0]):
        for j in range(size[1]):
            value = load(results + (i * side + j) * int(job.width), int(job.width), job.width)
            at = offset + i * y.line_step + j * y.pixel_step + channel
            prefetch_operands(job.epilogue, y.x, at + side * y.pixel_step, int(job.width))
            store(y.x + at, columns, apply_epilogue(value, constants, job.epilogue, at, columns, job.width))


@kernel(tasks=lambda job: ceil_div(job.tiles.total, job.block) * job.groups * job.slices, scratch=_scratch_floats)
def winograd(job: Winograd, task: int, tasks: int, scratch: Floats) -> None:
    depth, width, taps, side = job.depth, int(job.width), int(job.taps), SIDE + 1 - int(job.taps)
    first, group = task // job.slices // job.groups * job.block, task // job.slices % job.groups
    count, panels = min(job.block, job.tiles.total - first), ceil_div(job.outputs, width)
    row = padded_step(depth)
    x_plane, y_plane = padded_step(job.block * row), padded_step(job.block * width)
    # Scratch holds one tile's outputs, the transformed patches, the GEMMs' results, and each patch's kind.
    results, patches = scratch, scratch + POINTS * width
    products = patches + POINTS * x_plane
    kinds = products + POINTS * y_plane
    for tile in range(count):
        patch = offset, h, w = patch_of(job, first + tile, group)
        for k in range(0, depth, LANES):
            start, target = (offset + k, h, w), patches + (tile * row + k)
            transform_square(FROM_PATCH, job.taps, job.x, start, depth - k, (target, x_plane), scratch)
        is_constant = tiling.has_constant_window(job.x, patch, valid_size(job, patch), taps, depth)
        kinds[tile] = _CONSTANT if is_constant else _VARIED
        may_repeat = is_constant and tile > 0 and kinds[tile - 1] != _VARIED
        if may_repeat and tiling.are_equal(job.x, patch, patch_of(job, first + tile - 1, group), SIDE, SIDE, depth):
            kinds[tile] = _REPEATED
    for panel in task_range(panels, task % job.slices, job.slices):
        for point in range(POINTS):
            a, c = patches + point * x_plane, products + point * y_plane
            b = job.transformed + ((group * panels + panel) * POINTS + point) * depth * width
            next_a, next_b = (a + ROWS * row, ROWS, ROWS * row), (b + depth * width, CACHE_LINE, depth * CACHE_LINE)
            multiply_panel((a, row, 1), (b, width), (c, width), (count, width, depth), False, next_a, next_b, job.width)
        columns = job.outputs - panel * width
        for tile in range(count):
            offset, h, w = corner(job.y, job.tiles, first + tile)
            size = min(side, job.y.height - h), min(side, job.y.width - w)
            if kinds[tile] != _REPEATED:
                for column in range(0, min(columns, width), LANES):
                    source, target = products + (tile * width + column), results + column
                    transform(TO_OUTPUTS, job.taps, source, SIDE * y_plane, y_plane, target, side * width, width)
                if not is_exact_enough(job, results, size, columns, kinds[tile] == _CONSTANT):
                    filters = job.packed + (group * panels + panel) * taps * taps * depth * width
                    convolve_directly(job, patch_of(job, first + tile, group), filters, results)
            store_tile(job, results, offset, size, group * job.outputs + panel * width, columns)

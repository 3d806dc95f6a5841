"""Direct convolution and its weight gradient, as implicit GEMMs that read the input through an indirection table.

A point is an output pixel, a tile is ROWS points, and a panel is one microkernel's width of output channels.
"""

import math
from typing import NamedTuple

from caffe_core import Array, get_threads
from caffe_kernels.cpu.conv.microkernel import ROWS, accumulate, best_width, empty_tile, multiply_panel
from caffe_kernels.cpu.conv.offsets import fill_offsets, flattened, input_at, table_floats
from caffe_kernels.cpu.jit.language import Constexpr, Longs, as_longs, inline, load, store
from caffe_kernels.cpu.jit.memory import copy_floats
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES
from caffe_kernels.cpu.ops.epilogue import apply_epilogue, channel_constants, prefetch_operands
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.geometry import ConvGeometry, FilterView, Phase, point_count, tap_count
from caffe_kernels.jobs import ABSENT, Epilogue, Floats
from caffe_kernels.sizes import ceil_div, even_block, round_up

CHUNK = 96  # The weight gradient takes this many points at a time, so that its packed inputs stay in L1.
_BLOCK_TILES = 32  # the usual number of tiles in a task
_BAND_FLOATS = 1 << 15  # the packed weights in one band of panels
_GRADIENT_BLOCK = (32 * ROWS, 576)  # rows and columns of the weight gradient that stay in L2


class Partition(NamedTuple):
    """The points are divided into blocks and the panels into slices. A task computes one block for one slice."""

    blocks: int
    slices: int
    slice_major: int  # Neighbouring tasks have the same filters, rather than the same points.
    band: int  # the number of panels that are applied to one tile before moving to the next tile


class Convolve(NamedTuple):
    geometry: ConvGeometry
    groups: int
    depth: int  # floats that each tap reads
    outputs: int  # in each group
    packed: Floats
    epilogue: Epilogue
    y: Floats
    partition: Partition
    width: Constexpr


def forward_job(phase: Phase, filters: FilterView, packed: Array, epilogue: Epilogue, width: Constexpr) -> Convolve:
    geometry, groups, outputs = flattened(phase.geometry), filters.groups, filters.outputs
    depth = filters.depth * len(phase.taps) // max(tap_count(geometry), 1)  # Merged taps count as depth.
    partition = _partition(phase.geometry, groups * ceil_div(outputs, width), packed.size)
    return Convolve(geometry, groups, depth, outputs, packed, epilogue, phase.target, partition, width)


def _partition(geometry: ConvGeometry, panels: int, weights: int) -> Partition:
    """The tasks divide the filters or the input, whichever is larger, so that only one thread reads each part of it."""
    inputs = geometry.images * geometry.down.extent * geometry.across.extent * geometry.channels
    tiles, threads = ceil_div(point_count(geometry), ROWS), get_threads()
    if slice_major := weights > 2 * inputs:
        blocks = ceil_div(tiles, 2 * _BLOCK_TILES)
        slices = min(ceil_div(max_tasks(), blocks), panels)
        blocks = round_up(blocks, threads // math.gcd(threads, slices)) if slices < max_tasks() else blocks
    else:
        blocks = max(ceil_div(tiles, _BLOCK_TILES), min(max_tasks(), tiles // 8))
        slices = min(ceil_div(threads, blocks), panels) if blocks < threads else 1
        blocks = blocks if blocks < threads else round_up(blocks, threads)
    return Partition(min(blocks, tiles), slices, slice_major, band=max(_BAND_FLOATS * panels // max(weights, 1), 1))


@inline
def convolve_tile(job: Convolve, table: Longs, step: int, points: int, group: int, column: int, later: Floats) -> None:
    """`table` starts at this tile's first point. The next tile's inputs and the filters at `later` are prefetched."""
    geometry, width, depth, taps = job.geometry, job.width, job.depth, tap_count(job.geometry)
    start, channel, columns = group * depth, group * job.outputs + column, job.outputs - column
    filters = job.packed + (group * round_up(job.outputs, int(width)) + column) * taps * depth
    tile, targets = empty_tile(width), table + taps * step
    for i in range(ROWS):
        prefetch_operands(job.epilogue, job.y, targets[ROWS + i] + channel, int(width))
    for tap in range(taps):
        at, b = table + tap * step, filters + tap * depth * int(width)
        upper = input_at(geometry, at[0], start), input_at(geometry, at[1], start), input_at(geometry, at[2], start)
        lower = input_at(geometry, at[3], start), input_at(geometry, at[4], start), input_at(geometry, at[5], start)
        streams = (geometry.x + at[ROWS], ROWS), (later + tap * depth * CACHE_LINE, CACHE_LINE)
        tile = accumulate(tile, upper + lower, 1, (b, int(width)), depth, int(width), streams, width)
    constants = channel_constants(job.epilogue, channel, columns, width)
    for i in range(ROWS):
        if i < points:
            offset = targets[i] + channel
            store(job.y + offset, columns, apply_epilogue(tile[i], constants, job.epilogue, offset, columns, width))


@kernel(
    tasks=lambda job: job.partition.blocks * job.partition.slices,
    scratch=lambda job: table_floats(job.geometry, point_count(job.geometry) // job.partition.blocks + 3 * ROWS),
)
def convolve(job: Convolve, task: int, tasks: int, scratch: Floats) -> None:
    geometry, width, table = job.geometry, int(job.width), as_longs(scratch)
    blocks, slices, slice_major, band = job.partition
    block, part = (task % blocks, task // blocks) if slice_major else divmod(task, slices)
    tiles = task_range(ceil_div(point_count(geometry), ROWS), block, blocks)
    count, left = (tiles.stop - tiles.start) * ROWS, point_count(geometry) - tiles.start * ROWS
    taps, panels, step = tap_count(geometry), ceil_div(job.outputs, width), count + ROWS
    fill_offsets(geometry, tiles.start * ROWS, min(step, left), table, step)
    for row in range(taps + 1):
        for point in range(left, step):  # Points past the end read zeros.
            table[row * step + point] = -1
    own_panels, size = task_range(job.groups * panels, part, slices), taps * job.depth * width
    for first in range(own_panels.start, own_panels.stop, band):
        last = min(first + band, own_panels.stop)
        later, band_end = last * size, (last + band) * size  # The next band is prefetched during this one.
        for point in range(0, count, ROWS):
            group, panel = divmod(first, panels)
            for _ in range(first, last):
                convolve_tile(job, table + point, step, left - point, group, panel * width, job.packed + later)
                later = later + size // width * CACHE_LINE if later + size // width * CACHE_LINE < band_end else later
                group, panel = (group + 1, 0) if panel + 1 == panels else (group, panel + 1)


class WeightGradient(NamedTuple):
    """The weight gradient, as `parts` partial sums over the points, each of shape (groups · outputs, taps · depth).

    If it has `conditions`, which Winograd's kernel sets where it was inexact, it runs only if one of them is not 0.
    """

    geometry: ConvGeometry
    groups: int
    depth: int
    outputs: int
    dy: Floats
    partials: Floats
    parts: int
    block_rows: int
    block_columns: int
    width: Constexpr
    condition_count: int = 0
    conditions: Floats = ABSENT


def gradient_job(geometry: ConvGeometry, filters: FilterView, taps: int, dy: Array) -> WeightGradient:
    """The caller supplies the `partials`. The filters have more `taps` than the geometry if some were merged."""
    columns = taps * filters.depth
    width, depth = best_width(columns), columns // tap_count(geometry)
    block = even_block(filters.outputs, _GRADIENT_BLOCK[0], ROWS), even_block(columns, _GRADIENT_BLOCK[1], width)
    job = WeightGradient(flattened(geometry), filters.groups, depth, filters.outputs, dy, ABSENT, 1, *block, width)
    return job._replace(parts=min(ceil_div(max_tasks(), _blocks(job)), ceil_div(point_count(geometry), 4 * CHUNK)))


def _blocks(job: WeightGradient) -> int:
    columns = tap_count(job.geometry) * job.depth
    return job.groups * ceil_div(job.outputs, job.block_rows) * ceil_div(columns, job.block_columns)


@kernel(
    tasks=lambda job: job.parts * _blocks(job),
    scratch=lambda job: CHUNK * (job.width + job.block_rows + 3 * LANES) + table_floats(job.geometry, CHUNK),
)
def weight_gradient(job: WeightGradient, task: int, tasks: int, scratch: Floats) -> None:
    is_wanted = job.condition_count == 0
    for index in range(job.condition_count):
        is_wanted |= job.conditions[index] != 0
    if not is_wanted:
        return
    geometry, width, depth, columns = job.geometry, job.width, job.depth, tap_count(job.geometry) * job.depth
    rest, across = divmod(task, ceil_div(columns, job.block_columns))
    rest, down = divmod(rest, ceil_div(job.outputs, job.block_rows))
    part, group = divmod(rest, job.groups)
    top, left = group * job.outputs + down * job.block_rows, across * job.block_columns
    rows, all_rows = min(job.block_rows, job.outputs - down * job.block_rows), job.groups * job.outputs
    step = (ceil_div(rows, LANES) | 1) * LANES  # An odd number of vectors avoids cache set conflicts between rows.
    panel, gradients = scratch, scratch + CHUNK * int(width)
    table, partial = as_longs(gradients + CHUNK * step), job.partials + (part * all_rows + top) * columns
    points = task_range(point_count(geometry), part, job.parts)
    for first in range(points.start, points.stop, CHUNK):
        count = min(CHUNK, points.stop - first)
        fill_offsets(geometry, first, count, table, CHUNK)
        for point in range(count):
            copy_floats(job.dy + ((first + point) * all_rows + top), gradients + point * step, rows)
        for column in range(left, min(left + job.block_columns, columns), int(width)):
            filled, wanted = 0, min(int(width), columns - column)
            while filled < wanted:  # This is im2col for one panel of columns.
                tap, k = divmod(column + filled, depth)
                run = min(wanted - filled, depth - k, LANES)
                offsets, target = table + tap * CHUNK, panel + filled
                for point in range(count):
                    x = input_at(geometry, offsets[point], group * depth + k)
                    store(target + point * int(width), run, load(x, run))
                filled += run
            last = table[column // depth * CHUNK + count - 1] + group * depth + column % depth
            next_dy = job.dy + ((first + count) * all_rows + top), all_rows, ROWS
            next_x = geometry.x + last, geometry.across.stride * geometry.channels, CACHE_LINE
            c, size, add = (partial + column, columns), (rows, wanted, count), first > points.start
            multiply_panel((gradients, 1, step), (panel, int(width)), c, size, add, next_dy, next_x, width)

"""Direct convolution kernels: matrix products whose left factor is read in place, through a table of offsets."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.microkernel import LINE, ROWS, accumulate, empty_tile, multiply_panel
from caffe_kernels.cpu.conv.offsets import locate, source
from caffe_kernels.cpu.jit.language import Longs, Width, as_longs, inline, lanes, share, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import finished, get, prefetch_operands, rescaler
from caffe_kernels.cpu.ops.movement import copy_floats
from caffe_kernels.cpu.runtime.kernel import kernel
from caffe_kernels.geometry import ConvGeometry, point_count, tap_count
from caffe_kernels.jobs import ABSENT, Epilogue, Floats
from caffe_kernels.sizes import ceil_div, round_up

CHUNK = 96  # points at a time for the filters' gradient, so that a panel of them stays in the first cache


class Cuts(NamedTuple):
    """A task makes one block of points, for one share of the filters' panels."""

    blocks: int
    shares: int
    shares_first: int  # Neighbouring tasks have the same filters rather than the same points.
    band: int  # panels that each tile of points meets in turn


class Convolve(NamedTuple):
    geometry: ConvGeometry
    groups: int
    depth: int  # floats that each tap reads
    outputs: int  # in each group
    packed: Floats
    epilogue: Epilogue
    y: Floats
    cuts: Cuts
    width: Width


@inline
def convolve_tile(job: Convolve, table: Longs, step: int, points: int, group: int, column: int, soon: Floats) -> None:
    """`table` starts at the tile's first point, and has the next tile's too."""
    geometry, width, depth, taps = job.geometry, job.width, job.depth, tap_count(job.geometry)
    start, channel, columns = group * depth, group * job.outputs + column, job.outputs - column
    filters = job.packed + (group * round_up(job.outputs, lanes(width)) + column) * taps * depth
    tile, targets = empty_tile(width), table + taps * step
    for i in range(ROWS):
        prefetch_operands(job.epilogue, job.y, targets[ROWS + i] + channel, lanes(width))
    for tap in range(taps):
        at, b = table + tap * step, filters + tap * depth * lanes(width)
        near = source(geometry, at[0], start), source(geometry, at[1], start), source(geometry, at[2], start)
        far = source(geometry, at[3], start), source(geometry, at[4], start), source(geometry, at[5], start)
        ahead = (geometry.x + at[ROWS], ROWS), (soon + tap * depth * LINE, LINE)
        tile = accumulate(tile, near + far, 1, b, lanes(width), depth, lanes(width), ahead, width)
    numbers = rescaler(job.epilogue, channel, columns, width)
    for i in range(ROWS):
        if i < points:
            offset = targets[i] + channel
            store(job.y + offset, columns, finished(tile[i], numbers, job.epilogue, offset, columns, width))


@kernel(
    tasks=lambda job: job.cuts.blocks * job.cuts.shares,
    scratch=lambda job: 2 * (tap_count(job.geometry) + 1) * (point_count(job.geometry) // job.cuts.blocks + 3 * ROWS),
)
def convolve(job: Convolve, task: int, tasks: int, scratch: Floats) -> None:
    geometry, width, table, (blocks, shares, shares_first, band) = (
        job.geometry,
        lanes(job.width),
        as_longs(scratch),
        job.cuts,
    )
    block, part = (task % blocks, task // blocks) if shares_first else divmod(task, shares)
    tiles = share(ceil_div(point_count(geometry), ROWS), block, blocks)
    count, left = (tiles.stop - tiles.start) * ROWS, point_count(geometry) - tiles.start * ROWS
    taps, panels, step = tap_count(geometry), ceil_div(job.outputs, width), count + ROWS
    locate(geometry, tiles.start * ROWS, min(step, left), table, step)
    for row in range(taps + 1):
        for point in range(left, step):
            table[row * step + point] = -1
    own, size = share(job.groups * panels, part, shares), taps * job.depth * width
    for first in range(own.start, own.stop, band):
        last = min(first + band, own.stop)
        soon, enough = last * size, (last + band) * size  # The next band arrives during this one.
        for point in range(0, count, ROWS):
            group, panel = divmod(first, panels)
            for _ in range(first, last):
                convolve_tile(job, table + point, step, left - point, group, panel * width, job.packed + soon)
                soon = soon + size // width * LINE if soon + size // width * LINE < enough else soon
                group, panel = (group + 1, 0) if panel + 1 == panels else (group, panel + 1)


class WeightGradient(NamedTuple):
    """The filters' gradient, as `parts` partial sums over the points, each (groups · outputs, taps · depth).

    Given `conditions`, it runs only if one of them is not 0.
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
    width: Width
    condition_count: int = 0
    conditions: Floats = ABSENT


def blocks_of(job: WeightGradient) -> int:
    columns = tap_count(job.geometry) * job.depth
    return job.groups * ceil_div(job.outputs, job.block_rows) * ceil_div(columns, job.block_columns)


@kernel(
    tasks=lambda job: job.parts * blocks_of(job),
    scratch=lambda job: CHUNK * (job.width + job.block_rows + 3 * LANES + 2 * (tap_count(job.geometry) + 1)),
)
def correlate(job: WeightGradient, task: int, tasks: int, scratch: Floats) -> None:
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
    step = (ceil_div(rows, LANES) | 1) * LANES  # An odd number of lines, so that rows do not share a cache set.
    panel, gradients = scratch, scratch + CHUNK * lanes(width)
    table, partial = as_longs(gradients + CHUNK * step), job.partials + (part * all_rows + top) * columns
    points = share(point_count(geometry), part, job.parts)
    for first in range(points.start, points.stop, CHUNK):
        count = min(CHUNK, points.stop - first)
        locate(geometry, first, count, table, CHUNK)
        for point in range(count):
            copy_floats(job.dy + ((first + point) * all_rows + top), gradients + point * step, rows)
        for column in range(left, min(left + job.block_columns, columns), lanes(width)):
            filled, wanted = 0, min(lanes(width), columns - column)
            while filled < wanted:
                tap, k = divmod(column + filled, depth)
                run = min(wanted - filled, depth - k, LANES)
                offsets, target = table + tap * CHUNK, panel + filled
                for point in range(count):
                    store(
                        target + point * lanes(width),
                        run,
                        get(source(geometry, offsets[point], group * depth + k), run),
                    )
                filled += run
            last = table[column // depth * CHUNK + count - 1] + group * depth + column % depth
            next_dy = job.dy + ((first + count) * all_rows + top), all_rows, ROWS
            next_x = geometry.x + last, geometry.across.stride * geometry.channels, LINE
            size, add = (rows, wanted, count), first > points.start
            multiply_panel(
                gradients, 1, step, panel, lanes(width), partial + column, columns, size, add, next_dy, next_x, width
            )

"""The weight gradient of Winograd's convolution."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.microkernel import ROWS, multiply_panel
from caffe_kernels.cpu.conv.winograd_tiles import Images, Tiles, corner, padded_step, transform_square
from caffe_kernels.cpu.jit.cook_toom import FROM_OUTPUTS, FROM_PATCH, POINTS, SIDE, TO_FILTER
from caffe_kernels.cpu.jit.language import Constexpr, Vector, any_lane, fabs, inline, load, splat, store, transform
from caffe_kernels.cpu.jit.memory import zero_floats
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES
from caffe_kernels.cpu.ops.batch_norm import add_to_sums
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div, round_up

_STAGING = POINTS * LANES
_MAX_CANCELLATION = 400  # the gradient's norm before the last transform over its norm after; usually about 30


class WinogradWeightGradient(NamedTuple):
    """The weight gradient, as `parts` partial sums over the tiles, each of shape (groups · outputs, taps², depth).

    Each task writes 1 to `inexact` if its sums are not finite or an outlier has cost them their precision, and else 0.
    """

    tiles: Tiles
    x: Images
    dy: Images
    groups: int
    depth: int
    outputs: int
    partials: Floats
    parts: int
    inexact: Floats
    chunk: int  # tiles at a time
    block_outputs: int
    block_depth: int
    taps: Constexpr
    width: Constexpr


@inline
def planes(job: WinogradWeightGradient) -> tuple[int, int, int]:
    """The floats of scratch for each of the POINTS: for the transformed x, the transformed dy, and the sums."""
    x, dy = job.chunk * job.block_depth, job.chunk * padded_step(job.block_outputs)
    return padded_step(x), padded_step(dy), padded_step(job.block_outputs * job.block_depth)


@inline
def norms(source: Floats, count: int, step: int) -> Vector:
    """The L1 norm of each lane, over `count` vectors that lie `step` apart."""
    sums = splat(0)
    for index in range(count):
        sums += fabs(load(source + index * step, LANES))
    return sums


def winograd_blocks(job: WinogradWeightGradient) -> int:
    return job.groups * ceil_div(job.outputs, job.block_outputs) * ceil_div(job.depth, job.block_depth)


@kernel(tasks=lambda job: job.parts * winograd_blocks(job), scratch=lambda job: _STAGING + POINTS * sum(planes(job)))
def winograd_weight_gradient(job: WinogradWeightGradient, task: int, tasks: int, scratch: Floats) -> None:
    width, taps, chunk = int(job.width), int(job.taps), job.chunk
    rest, across = divmod(task, ceil_div(job.depth, job.block_depth))
    rest, down = divmod(rest, ceil_div(job.outputs, job.block_outputs))
    part, group = divmod(rest, job.groups)
    top, left = group * job.outputs + down * job.block_outputs, across * job.block_depth
    outputs = min(job.block_outputs, job.outputs - down * job.block_outputs)
    depth = min(job.block_depth, job.depth - left)
    (x_plane, dy_plane, sum_plane), row = planes(job), padded_step(job.block_outputs)
    patches = scratch + _STAGING
    gradients, sums = patches + POINTS * x_plane, patches + POINTS * (x_plane + dy_plane)
    tiles = task_range(job.tiles.total, part, job.parts)
    for first in range(tiles.start, tiles.stop, chunk):
        count = min(chunk, tiles.stop - first)
        for tile in range(count):
            offset, h, w = corner(job.x, job.tiles, first + tile)
            for k in range(0, round_up(depth, width), LANES):
                start = offset + group * job.depth + left + k, h, w
                target = patches + ((k // width * chunk + tile) * width + k % width)
                transform_square(FROM_PATCH, job.taps, job.x, start, depth - k, (target, x_plane), scratch)
            offset, h, w = corner(job.dy, job.tiles, first + tile)
            for k in range(0, outputs, LANES):
                start, target = (offset + top + k, h, w), gradients + (tile * row + k)
                transform_square(FROM_OUTPUTS, job.taps, job.dy, start, outputs - k, (target, dy_plane), scratch)
        for point in range(POINTS):
            for k in range(0, depth, width):
                a, b = gradients + point * dy_plane, patches + (point * x_plane + k * chunk)
                c, size, add = sums + (point * sum_plane + k * outputs), (outputs, width, count), first > tiles.start
                next_c, next_b = (c, ROWS, ROWS * width), (b + chunk * width, CACHE_LINE, count * CACHE_LINE)
                multiply_panel((a, 1, row), (b, width), (c, width), size, add, next_c, next_b, job.width)
    channel_norms = patches  # The patches are no longer needed, so their scratch is reused.
    zero_floats(channel_norms, 2 * job.block_depth)
    for output in range(outputs):
        partial = job.partials + ((part * job.groups * job.outputs + top + output) * taps * taps * job.depth + left)
        for k in range(0, depth, LANES):
            source = sums + ((k // width * outputs + output) * width + k % width)
            transform(TO_FILTER, job.taps, source, SIDE * sum_plane, sum_plane, scratch, taps * LANES, LANES)
            for tap in range(taps * taps):
                store(partial + (tap * job.depth + k), depth - k, load(scratch + tap * LANES, LANES))
            before, after = norms(source, POINTS, sum_plane), norms(scratch, taps * taps, LANES)
            add_to_sums(channel_norms + k, job.block_depth, LANES, before, after)
    job.inexact[task] = 0
    for k in range(0, depth, LANES):
        before, after = load(channel_norms + k, LANES), load(channel_norms + (job.block_depth + k), LANES)
        if any_lane((before > after * _MAX_CANCELLATION) | (after * 0 != 0)):
            job.inexact[task] = 1

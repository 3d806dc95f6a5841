"""The weight gradient of Winograd's convolution."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.cook_toom import FROM_OUTPUTS, FROM_PATCH, SIDE, TO_FILTER
from caffe_kernels.cpu.conv.microkernel import ROWS, following, multiply_panel
from caffe_kernels.cpu.conv.winograd_tiles import POINTS, Images, Tiles, corner, odd_lines, transform_square
from caffe_kernels.cpu.jit.language import (
    ONE_REGISTER,
    Vector,
    Width,
    absolute,
    any_lane,
    inline,
    lanes,
    share,
    splat,
    store,
    transform,
)
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import add_to_sums, get
from caffe_kernels.cpu.ops.movement import zero_floats
from caffe_kernels.cpu.runtime.kernel import kernel
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div, round_up

_STAGE = POINTS * LANES
_MOST_CANCELLATION = 400  # the transformed gradient's norm over the gradient's, which is about 30 on ordinary data


class WinogradGradient(NamedTuple):
    """The filters' gradient, as `parts` partial sums over the tiles, each (groups · outputs, taps², depth).

    Each task writes 1 to `inexact` if its sums are not finite or have lost their digits to an outlier, and else 0.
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
    taps: Width
    width: Width


@inline
def planes_of(job: WinogradGradient) -> tuple[int, int, int]:
    """The floats for each point: of the patches, of the outputs' gradients, and of the sums."""
    row = odd_lines(job.block_outputs)
    return (
        odd_lines(job.chunk * job.block_depth),
        odd_lines(job.chunk * row),
        odd_lines(job.block_outputs * job.block_depth),
    )


@inline
def norms(source: Floats, count: int, step: int) -> Vector:
    """The L1 norm of each lane, over so many vectors."""
    sums = splat(0, ONE_REGISTER)
    for index in range(count):
        sums += absolute(get(source + index * step, LANES))
    return sums


def gradient_blocks(job: WinogradGradient) -> int:
    return job.groups * ceil_div(job.outputs, job.block_outputs) * ceil_div(job.depth, job.block_depth)


@kernel(tasks=lambda job: job.parts * gradient_blocks(job), scratch=lambda job: _STAGE + POINTS * sum(planes_of(job)))
def winograd_gradient(job: WinogradGradient, task: int, tasks: int, scratch: Floats) -> None:
    width, taps, chunk = lanes(job.width), lanes(job.taps), job.chunk
    rest, across = divmod(task, ceil_div(job.depth, job.block_depth))
    rest, down = divmod(rest, ceil_div(job.outputs, job.block_outputs))
    part, group = divmod(rest, job.groups)
    top, left = group * job.outputs + down * job.block_outputs, across * job.block_depth
    outputs, depth = (
        min(job.block_outputs, job.outputs - down * job.block_outputs),
        min(job.block_depth, job.depth - left),
    )
    (patch_plane, dy_plane, sum_plane), row = planes_of(job), odd_lines(job.block_outputs)
    patches = scratch + _STAGE
    gradients, sums = patches + POINTS * patch_plane, patches + POINTS * (patch_plane + dy_plane)
    tiles = share(job.tiles.total, part, job.parts)
    for first in range(tiles.start, tiles.stop, chunk):
        count = min(chunk, tiles.stop - first)
        for tile in range(count):
            offset, h, w = corner(job.x, job.tiles, first + tile)
            for k in range(0, round_up(depth, width), LANES):
                place = offset + group * job.depth + left + k, h, w
                target = patches + ((k // width * chunk + tile) * width + k % width)
                transform_square(FROM_PATCH, job.taps, job.x, place, SIDE, depth - k, target, patch_plane, scratch)
            offset, h, w = corner(job.dy, job.tiles, first + tile)
            for k in range(0, outputs, LANES):
                place, target = (offset + top + k, h, w), gradients + (tile * row + k)
                transform_square(
                    FROM_OUTPUTS, job.taps, job.dy, place, SIDE + 1 - taps, outputs - k, target, dy_plane, scratch
                )
        for point in range(POINTS):
            for k in range(0, depth, width):
                a, b = gradients + point * dy_plane, patches + (point * patch_plane + k * chunk)
                c, size = sums + (point * sum_plane + k * outputs), (outputs, width, count)
                ahead = (c, ROWS, ROWS * width), following(b + chunk * width, count)
                multiply_panel(a, 1, row, b, width, c, width, size, first > tiles.start, ahead[0], ahead[1], job.width)
    channel_norms = patches
    zero_floats(channel_norms, 2 * job.block_depth)
    for output in range(outputs):
        partial = job.partials + ((part * job.groups * job.outputs + top + output) * taps * taps * job.depth + left)
        for k in range(0, depth, LANES):
            source = sums + ((k // width * outputs + output) * width + k % width)
            transform(TO_FILTER, job.taps, source, SIDE * sum_plane, sum_plane, scratch, taps * LANES, LANES)
            for tap in range(taps * taps):
                store(partial + (tap * job.depth + k), depth - k, get(scratch + tap * LANES, LANES))
            before, after = norms(source, POINTS, sum_plane), norms(scratch, taps * taps, LANES)
            add_to_sums(channel_norms + k, job.block_depth, LANES, before, after)
    job.inexact[task] = 0
    for k in range(0, depth, LANES):
        before, after = get(channel_norms + k, LANES), get(channel_norms + (job.block_depth + k), LANES)
        if any_lane((before > after * _MOST_CANCELLATION) | (after * 0 != 0)):
            job.inexact[task] = 1

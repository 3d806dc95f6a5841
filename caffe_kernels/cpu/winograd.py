"""Winograd's convolution: a quarter of the products for 3×3 filters, and about a third for 5×5.

Patches and filters are transformed to 36 points, at each of which the channels make one matrix product.
"""

from typing import NamedTuple

from caffe_kernels.cpu.channels import finished, prefetch_operands, rescaler
from caffe_kernels.cpu.cook_toom import FROM_FILTER, FROM_OUTPUTS, FROM_PATCH, SIDE, TO_FILTER, TO_OUTPUTS
from caffe_kernels.cpu.kernel import busy_tasks, kernel
from caffe_kernels.cpu.language import (
    ONE_REGISTER,
    Width,
    inline,
    lanes,
    load,
    prefetch,
    share,
    splat,
    store,
    transform,
)
from caffe_kernels.cpu.target import LANES
from caffe_kernels.cpu.tile import LINE, ROWS, following, multiply_panel
from caffe_kernels.jobs import Epilogue, Floats
from caffe_kernels.sizes import ceil_div, round_up

POINTS = SIDE * SIDE
_STAGE = POINTS * LANES


class Images(NamedTuple):
    """A channels-last array, and where its first patch starts."""

    x: Floats
    height: int
    width: int
    image_step: int
    line_step: int
    pixel_step: int
    top: int = 0
    left: int = 0


class Tiles(NamedTuple):
    """The squares of outputs that the patches give."""

    total: int
    down: int
    across: int
    side: int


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
    filters: Floats
    epilogue: Epilogue
    block: int
    shares: int
    taps: Width
    width: Width


class WinogradGradient(NamedTuple):
    """The filters' gradient, as `parts` partial sums over the tiles, each (groups · outputs, taps², depth)."""

    tiles: Tiles
    x: Images
    dy: Images
    groups: int
    depth: int
    outputs: int
    partials: Floats
    parts: int
    chunk: int  # tiles at a time
    block_outputs: int
    block_depth: int
    taps: Width
    width: Width


@inline
def odd_lines(floats: int) -> int:
    """A step that is an odd number of cache lines, so that what it parts does not share a cache set."""
    return (ceil_div(floats, LINE) | 1) * LINE


@inline
def corner(images: Images, tiles: Tiles, tile: int) -> tuple[int, int, int]:
    """The offset, the row and the column of a tile's first pixel."""
    line, j = divmod(tile, tiles.across)
    image, i = divmod(line, tiles.down)
    h, w = images.top + i * tiles.side, images.left + j * tiles.side
    return image * images.image_step + h * images.line_step + w * images.pixel_step, h, w


@inline
def transform_square(
    kind: Width,
    taps: Width,
    images: Images,
    place: tuple[int, int, int],
    side: int,
    count: int,
    target: Floats,
    plane: int,
    stage: Floats,
) -> None:
    """One vector of `count` channels. A square that hangs over an edge is first copied among zeros."""
    offset, h, w = place
    source, down, across = images.x + offset, images.line_step, images.pixel_step
    for i in range(side):  # the next square's
        for j in range(side, side + SIDE + 1 - lanes(taps)):
            prefetch(source + (i * down + j * across))
    if count < LANES or min(h, w) < 0 or h + side > images.height or w + side > images.width:
        for at in range(side * side):
            store(stage + at * LANES, LANES, splat(0, ONE_REGISTER))
        for i in range(max(-h, 0), min(side, images.height - h)):
            for j in range(max(-w, 0), min(side, images.width - w)):
                store(
                    stage + (i * side + j) * LANES, LANES, load(source + (i * down + j * across), count, ONE_REGISTER)
                )
        source, down, across = stage, side * LANES, LANES
    transform(kind, taps, source, down, across, target, SIDE * plane, plane)


@kernel(tasks=lambda job: min(ceil_div(job.panels * job.size, 2048), busy_tasks()))
def transform_filters(job: TransformFilters, task: int, tasks: int, scratch: Floats) -> None:
    size, taps = job.size, lanes(job.taps)
    for vector in share(job.panels * size // LANES, task, tasks):
        panel, at = divmod(vector * LANES, size)
        source, target = job.packed + (panel * taps * taps * size + at), job.transformed + (panel * POINTS * size + at)
        transform(FROM_FILTER, job.taps, source, taps * size, size, target, SIDE * size, size)


def _floats_of_winograd(job: Winograd) -> int:
    return _STAGE + POINTS * (odd_lines(job.block * odd_lines(job.depth)) + odd_lines(job.block * job.width))


@kernel(tasks=lambda job: ceil_div(job.tiles.total, job.block) * job.groups * job.shares, scratch=_floats_of_winograd)
def winograd(job: Winograd, task: int, tasks: int, scratch: Floats) -> None:
    depth, width, side, y = job.depth, lanes(job.width), SIDE + 1 - lanes(job.taps), job.y
    first, group = task // job.shares // job.groups * job.block, task // job.shares % job.groups
    count, panels, row = min(job.block, job.tiles.total - first), ceil_div(job.outputs, width), odd_lines(depth)
    patch_plane, product_plane = odd_lines(job.block * row), odd_lines(job.block * width)
    patches, products = scratch + _STAGE, scratch + (_STAGE + POINTS * patch_plane)
    for tile in range(count):
        offset, h, w = corner(job.x, job.tiles, first + tile)
        for k in range(0, depth, LANES):
            place, target = (offset + group * depth + k, h, w), patches + (tile * row + k)
            transform_square(FROM_PATCH, job.taps, job.x, place, SIDE, depth - k, target, patch_plane, scratch)
    for panel in share(panels, task % job.shares, job.shares):
        for point in range(POINTS):
            a, c = patches + point * patch_plane, products + point * product_plane
            b = job.filters + ((group * panels + panel) * POINTS + point) * depth * width
            ahead = (a + ROWS * row, ROWS, ROWS * row), following(b + depth * width, depth)
            multiply_panel(a, row, 1, b, width, c, width, (count, width, depth), False, ahead[0], ahead[1], job.width)
        for tile in range(count):
            offset, h, w = corner(y, job.tiles, first + tile)
            for column in range(panel * width, min((panel + 1) * width, job.outputs), LANES):
                source, channel = products + (tile * width + column - panel * width), group * job.outputs + column
                transform(
                    TO_OUTPUTS, job.taps, source, SIDE * product_plane, product_plane, scratch, side * LANES, LANES
                )
                left = job.outputs - column
                numbers = rescaler(job.epilogue, channel, left, ONE_REGISTER)
                for i in range(min(side, y.height - h)):
                    for j in range(min(side, y.width - w)):
                        value = load(scratch + (i * side + j) * LANES, LANES, ONE_REGISTER)
                        at = offset + i * y.line_step + j * y.pixel_step + channel
                        prefetch_operands(job.epilogue, y.x, at + side * y.pixel_step, 1)
                        store(y.x + at, left, finished(value, numbers, job.epilogue, at, left, ONE_REGISTER))


@inline
def planes_of(job: WinogradGradient) -> tuple[int, int, int]:
    """The floats for each point: of the patches, of the outputs' gradients, and of the sums."""
    row = odd_lines(job.block_outputs)
    return (
        odd_lines(job.chunk * job.block_depth),
        odd_lines(job.chunk * row),
        odd_lines(job.block_outputs * job.block_depth),
    )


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
    for output in range(outputs):
        partial = job.partials + ((part * job.groups * job.outputs + top + output) * taps * taps * job.depth + left)
        for k in range(0, depth, LANES):
            source = sums + ((k // width * outputs + output) * width + k % width)
            transform(TO_FILTER, job.taps, source, SIDE * sum_plane, sum_plane, scratch, taps * LANES, LANES)
            for tap in range(taps * taps):
                store(partial + (tap * job.depth + k), depth - k, load(scratch + tap * LANES, LANES, ONE_REGISTER))

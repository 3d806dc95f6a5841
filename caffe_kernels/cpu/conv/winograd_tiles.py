"""Cutting images into the tiles of Winograd's convolution, each of which reads a patch of 6×6 pixels."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.cook_toom import SIDE
from caffe_kernels.cpu.conv.microkernel import LINE
from caffe_kernels.cpu.jit.language import (
    ONE_REGISTER,
    Width,
    any_lane,
    inline,
    lanes,
    load,
    prefetch,
    splat,
    store,
    transform,
)
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div

POINTS = SIDE * SIDE

Place = tuple[int, int, int]  # a pixel's offset, row and column


class Images(NamedTuple):
    """A channels-last array, and where its first patch starts."""

    x: Floats
    height: int
    width: int
    image_step: int
    line_step: int
    pixel_step: int
    zeros: Floats  # read in place of the padding
    top: int = 0
    left: int = 0


class Tiles(NamedTuple):
    """The squares of outputs that the patches give."""

    total: int
    down: int
    across: int
    side: int


@inline
def odd_lines(floats: int) -> int:
    """A step that is an odd number of cache lines, so that what it parts does not share a cache set."""
    return (ceil_div(floats, LINE) | 1) * LINE


@inline
def corner(images: Images, tiles: Tiles, tile: int) -> Place:
    """A tile's first pixel."""
    line, j = divmod(tile, tiles.across)
    image, i = divmod(line, tiles.down)
    h, w = images.top + i * tiles.side, images.left + j * tiles.side
    return image * images.image_step + h * images.line_step + w * images.pixel_step, h, w


@inline
def moved(images: Images, place: Place, down: int, across: int) -> Place:
    return place[0] + down * images.line_step + across * images.pixel_step, place[1] + down, place[2] + across


@inline
def pixel(images: Images, place: Place) -> Floats:
    offset, h, w = place
    is_inside = (h >= 0) & (h < images.height) & (w >= 0) & (w < images.width)
    return images.x + offset if is_inside else images.zeros


@inline
def are_equal(images: Images, first: Place, second: Place, height: int, width: int, channels: int) -> bool:
    """Whether the two rectangles of pixels with these corners hold the same values."""
    for i in range(height):
        for j in range(width):
            a, b = pixel(images, moved(images, first, i, j)), pixel(images, moved(images, second, i, j))
            for k in range(0, channels, LANES):
                if any_lane(get(a + k, channels - k) != get(b + k, channels - k)):
                    return False
    return True


@inline
def may_be_equal(images: Images, first: Place, down: int, across: int, channels: int) -> bool:
    """Whether a pixel and its neighbour agree in their last channels, which are the likeliest to be in the cache."""
    start = max(channels - LANES, 0)
    a, b = pixel(images, first) + start, pixel(images, moved(images, first, down, across)) + start
    return not any_lane(get(a, channels) != get(b, channels))


@inline
def has_flat_window(images: Images, patch: Place, size: tuple[int, int], taps: int, channels: int) -> bool:
    """Whether any of a patch's windows is constant along one axis. `size` counts them down and across.

    Only such a window can be the same as its neighbour.
    """
    is_possible = False
    for line in range(2, 4):  # Every window holds one of these pairs on each axis, which mostly settles it.
        for position in range(1, 4, 2):
            is_possible |= may_be_equal(images, moved(images, patch, line, position), 0, 1, channels)
            is_possible |= may_be_equal(images, moved(images, patch, position, line), 1, 0, channels)
    for window in range(size[0] * size[1] if is_possible else 0):
        first = moved(images, patch, window // size[1], window % size[1])
        for down in range(2):
            if are_equal(images, first, moved(images, first, down, 1 - down), taps - down, taps - 1 + down, channels):
                return True
    return False


@inline
def transform_square(
    kind: Width,
    taps: Width,
    images: Images,
    place: Place,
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

"""The tiles of Winograd's convolution. A tile is a square of outputs, computed from a patch of 6×6 input pixels."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.microkernel import Strided
from caffe_kernels.cpu.jit.cook_toom import FROM_PATCH, SIDE
from caffe_kernels.cpu.jit.language import Constexpr, any_lane, inline, load, prefetch, splat, store, transform
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div

Pixel = tuple[int, int, int]  # a pixel's offset, row and column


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
    """The number of tiles in the batch and along each axis of an image, and a tile's side in pixels."""

    total: int
    down: int
    across: int
    side: int


@inline
def padded_step(floats: int) -> int:
    """Rounds a step up to an odd number of cache lines, which avoids cache set conflicts between rows."""
    return (ceil_div(floats, CACHE_LINE) | 1) * CACHE_LINE


@inline
def corner(images: Images, tiles: Tiles, tile: int) -> Pixel:
    """A tile's first pixel."""
    line, j = divmod(tile, tiles.across)
    image, i = divmod(line, tiles.down)
    h, w = images.top + i * tiles.side, images.left + j * tiles.side
    return image * images.image_step + h * images.line_step + w * images.pixel_step, h, w


@inline
def moved(images: Images, start: Pixel, down: int, across: int) -> Pixel:
    return start[0] + down * images.line_step + across * images.pixel_step, start[1] + down, start[2] + across


@inline
def pointer_to(images: Images, pixel: Pixel) -> Floats:
    offset, h, w = pixel
    is_inside = (h >= 0) & (h < images.height) & (w >= 0) & (w < images.width)
    return images.x + offset if is_inside else images.zeros


@inline
def are_equal(images: Images, first: Pixel, second: Pixel, height: int, width: int, channels: int) -> bool:
    """Whether the two rectangles of pixels with these corners hold the same values."""
    for i in range(height):
        for j in range(width):
            a, b = pointer_to(images, moved(images, first, i, j)), pointer_to(images, moved(images, second, i, j))
            for k in range(0, channels, LANES):
                if any_lane(load(a + k, channels - k) != load(b + k, channels - k)):
                    return False
    return True


@inline
def may_be_equal(images: Images, first: Pixel, down: int, across: int, channels: int) -> bool:
    """Whether a pixel and its neighbour agree in their last channels, which are the likeliest to be in the cache."""
    start = max(channels - LANES, 0)
    a, b = pointer_to(images, first) + start, pointer_to(images, moved(images, first, down, across)) + start
    return not any_lane(load(a, channels) != load(b, channels))


@inline
def has_constant_window(images: Images, patch: Pixel, size: tuple[int, int], taps: int, channels: int) -> bool:
    """Whether any filter window in a patch is constant along one axis. `size` counts the windows down and across.

    Only such a window can equal its neighbour, and then the two outputs must tie exactly.
    """
    is_possible = False
    for line in range(2, 4):  # A quick rejection: every window contains one of these pairs of pixels on each axis.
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
    kind: Constexpr, taps: Constexpr, images: Images, start: Pixel, count: int, planes: Strided, staging: Floats
) -> None:
    """Transforms up to LANES channels of an input patch or an output tile, into one vector in each of POINTS planes.

    A square that crosses an edge, or has fewer channels, is first padded with zeros in `staging`.
    """
    offset, h, w = start
    side = SIDE if int(kind) == int(FROM_PATCH) else SIDE + 1 - int(taps)
    source, down, across = images.x + offset, images.line_step, images.pixel_step
    for i in range(side):  # Prefetch what the next square adds.
        for j in range(side, side + SIDE + 1 - int(taps)):
            prefetch(source + (i * down + j * across))
    if count < LANES or min(h, w) < 0 or h + side > images.height or w + side > images.width:
        for at in range(side * side):
            store(staging + at * LANES, LANES, splat(0))
        for i in range(max(-h, 0), min(side, images.height - h)):
            for j in range(max(-w, 0), min(side, images.width - w)):
                value = load(source + (i * down + j * across), count)
                store(staging + (i * side + j) * LANES, LANES, value)
        source, down, across = staging, side * LANES, LANES
    transform(kind, taps, source, down, across, planes[0], SIDE * planes[1], planes[1])

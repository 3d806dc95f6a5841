"""The micro-kernel under every matrix product: six rows by a few registers of columns, held in registers."""

from caffe_kernels.cpu.jit.language import Vector, Width, fma, inline, lanes, load, prefetch, splat, store
from caffe_kernels.cpu.jit.target import LANES, REGISTERS
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div

ROWS = 6
LINE = 16  # floats in a cache line
MAX_REGISTERS = (REGISTERS - 1) // (ROWS + 1)  # Each column also needs one for the right-hand factor.

Tile = tuple[Vector, Vector, Vector, Vector, Vector, Vector]
Stream = tuple[Floats, int]  # a start and a step
Ahead = tuple[Floats, int, int]  # a Stream, and how far its start moves from one tile to the next
TileRows = tuple[Floats, Floats, Floats, Floats, Floats, Floats]


def best_width(columns: int) -> Width:
    """The tile width that covers `columns` soonest. Narrow tiles waste fewer lanes, but load more per product."""
    widths = range(MAX_REGISTERS * LANES, 0, -LANES)
    return Width(min(widths, key=lambda width: ceil_div(columns, width) * (width + LANES // 2)))


@inline
def empty_tile(width: Width) -> Tile:
    zero = splat(0, width)
    return zero, zero, zero, zero, zero, zero


@inline
def accumulate(
    tile: Tile,
    a: TileRows,
    a_step: int,
    b: Floats,
    b_step: int,
    depth: int,
    columns: int,
    soon: tuple[Stream, Stream],
    width: Width,
) -> Tile:
    """tile[i] += Σ a[i][k·a_step] · b[k·b_step:], over k below `depth`.

    Meanwhile it prefetches two streams, a step of each for every k.
    """
    c0, c1, c2, c3, c4, c5 = tile
    for k in range(depth):
        right, at = load(b + k * b_step, columns, width), k * a_step
        prefetch(soon[0][0] + k * soon[0][1])
        prefetch(soon[1][0] + k * soon[1][1])
        c0, c1, c2 = fma(right, a[0][at], c0), fma(right, a[1][at], c1), fma(right, a[2][at], c2)
        c3, c4, c5 = fma(right, a[3][at], c3), fma(right, a[4][at], c4), fma(right, a[5][at], c5)
    return c0, c1, c2, c3, c4, c5


@inline
def following(start: Floats, depth: int) -> Ahead:
    """For a factor that lies in one piece."""
    return start, LINE, depth * LINE


@inline
def multiply_panel(
    a: Floats,
    a_row: int,
    a_step: int,
    b: Floats,
    b_step: int,
    c: Floats,
    c_row: int,
    size: tuple[int, int, int],
    add: bool,
    next_a: Ahead,
    next_b: Ahead,
    width: Width,
) -> None:
    """c = a·b, or c += a·b. `size` is the rows, the columns (one tile's at most) and the depth.

    The next factors are fetched meanwhile.
    """
    rows, columns, depth = size
    for top in range(0, rows, ROWS):
        last = min(rows - top, ROWS) - 1  # Rows past the end repeat the last one, and are not stored.
        first = a + top * a_row
        near = first, first + min(1, last) * a_row, first + min(2, last) * a_row
        far = first + min(3, last) * a_row, first + min(4, last) * a_row, first + last * a_row
        b_turn = min(top // ROWS, (lanes(width) - 1) // LINE)
        ahead = (next_a[0] + top // ROWS * next_a[2], next_a[1]), (next_b[0] + b_turn * next_b[2], next_b[1])
        tile = accumulate(
            empty_tile(width), near + far, a_step, b, b_step, depth, min(columns, lanes(width)), ahead, width
        )
        for i in range(ROWS):
            if i <= last:
                target = c + (top + i) * c_row
                store(target, columns, tile[i] + load(target, columns, width) if add else tile[i])

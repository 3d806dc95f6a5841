"""The GEMM microkernel under every matrix multiplication and convolution: a tile of six rows, held in registers."""

from caffe_kernels.cpu.jit.language import Constexpr, Vector, fma, inline, load, prefetch, splat, store
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES, REGISTERS
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div

ROWS = 6
MAX_REGISTERS = (REGISTERS - 1) // (ROWS + 1)  # in a tile's row; a row of b takes as many again

Tile = tuple[Vector, Vector, Vector, Vector, Vector, Vector]
Strided = tuple[Floats, int]  # a start, and the step in floats from one row to the next
Strided2 = tuple[Floats, int, int]  # a start and two steps
Streams = tuple[Strided, Strided]
Sizes = tuple[int, int, int]  # rows, columns and depth
TileRows = tuple[Floats, Floats, Floats, Floats, Floats, Floats]


def best_width(columns: int) -> Constexpr:
    """The fastest tile width for `columns`. Narrower tiles waste fewer lanes, but need more loads for each FMA."""
    widths = range(MAX_REGISTERS * LANES, 0, -LANES)
    return Constexpr(min(widths, key=lambda width: ceil_div(columns, width) * (width + LANES // 2)))


@inline
def empty_tile(width: Constexpr) -> Tile:
    zero = splat(0, width)
    return zero, zero, zero, zero, zero, zero


@inline
def accumulate(
    tile: Tile, a: TileRows, a_step: int, b: Strided, depth: int, columns: int, streams: Streams, width: Constexpr
) -> Tile:
    """tile[i] += Σ a[i][k·a_step] · (row k of b), over k below `depth`. It also prefetches row k of both streams."""
    c0, c1, c2, c3, c4, c5 = tile
    for k in range(depth):
        right, at = load(b[0] + k * b[1], columns, width), k * a_step
        prefetch(streams[0][0] + k * streams[0][1])
        prefetch(streams[1][0] + k * streams[1][1])
        c0, c1, c2 = fma(right, a[0][at], c0), fma(right, a[1][at], c1), fma(right, a[2][at], c2)
        c3, c4, c5 = fma(right, a[3][at], c3), fma(right, a[4][at], c4), fma(right, a[5][at], c5)
    return c0, c1, c2, c3, c4, c5


@inline
def multiply_panel(
    a: Strided2, b: Strided, c: Strided, size: Sizes, add: bool, next_a: Strided2, next_b: Strided2, width: Constexpr
) -> None:
    """c = a·b, or c += a·b, for at most one tile's columns. a's steps are between rows and along the depth.

    It prefetches `next_a` and `next_b` for the next call. Their steps are along the depth and from tile to tile.
    """
    (rows, columns, depth), (a_start, a_row, a_step) = size, a
    for top in range(0, rows, ROWS):
        last = min(rows - top, ROWS) - 1  # Rows past the end repeat the last one, and are not stored.
        first = a_start + top * a_row
        upper = first, first + min(1, last) * a_row, first + min(2, last) * a_row
        lower = first + min(3, last) * a_row, first + min(4, last) * a_row, first + last * a_row
        b_line = min(top // ROWS, (int(width) - 1) // CACHE_LINE)
        streams = (next_a[0] + top // ROWS * next_a[2], next_a[1]), (next_b[0] + b_line * next_b[2], next_b[1])
        tile = accumulate(empty_tile(width), upper + lower, a_step, b, depth, min(columns, int(width)), streams, width)
        for i in range(ROWS):
            if i <= last:
                target = c[0] + (top + i) * c[1]
                store(target, columns, tile[i] + load(target, columns, width) if add else tile[i])

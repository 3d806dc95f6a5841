"""The grids that kernels share. A vector is the `width` consecutive channels that a thread loads at once."""

from typing import Any

from caffe_kernels.cuda.runtime.driver import MAX_GRID_YZ, Grid, current_gpu_properties
from caffe_kernels.sizes import ceil_div

THREADS = 256  # in a block
ROWS_IN_FLIGHT = 4  # the rows that a thread of a per-channel kernel loads before it uses the first


def over_rows(rows: int, channels: int, width: int, parts: int = 0) -> Grid:
    """x runs over a row's vectors, so that accesses coalesce, and y strides over the rows (EACH_ROW in common.cuh).

    A reduction passes the `parts` that it leaves: one partial sum for each row of blocks.
    """
    vectors = channels // width
    across = ceil_div(vectors, min(256 // width, 64))
    block_width = vectors if across == 1 else ceil_div(vectors, 8 * across) * 8
    height = THREADS // block_width
    return Grid((across, parts or min(ceil_div(rows, height), MAX_GRID_YZ)), (block_width, height))


def elementwise(job: Any, width: int) -> Grid:
    return over_rows(job.rows, job.channels, width)


def reduction(job: Any, width: int) -> Grid:
    return over_rows(job.rows, job.channels, width, job.parts)


def parts(rows: int, channels: int, rows_in_flight: int = ROWS_IN_FLIGHT) -> int:
    """How many partial sums a reduction over rows leaves: no more than it takes to put two blocks on each SM."""
    across, down = over_rows(ceil_div(rows, rows_in_flight), channels, 1 if channels % 4 else 4).blocks
    return min(down, ceil_div(2 * current_gpu_properties().sm_count, across))


def reducing_over_y(results: int, threads_each: int, *outer: int) -> Grid:
    """x runs over the results, and `threads_each` threads along y reduce each one. `outer` is the rest of the grid."""
    return Grid((ceil_div(results, THREADS // threads_each), *outer), (THREADS // threads_each, threads_each))


def along_rows(rows: int, vectors: int) -> Grid:
    """A power of two of threads along x shares each row, and y runs over the rows (rows.cuh)."""
    grid = reducing_over_y(rows, min(1 << (ceil_div(vectors, 2) - 1).bit_length(), THREADS))
    return Grid(grid.blocks, grid.threads[::-1])

"""Matrix multiplication for InnerProduct, whose weights are too large to repack and so are read in place."""

from typing import NamedTuple

from caffe_core import Array
from caffe_kernels.backend import Context, Launch
from caffe_kernels.cpu.conv.microkernel import ROWS, best_width, multiply_panel
from caffe_kernels.cpu.jit.language import TWO_REGISTERS, Constexpr, fma, load, reduce_add, splat
from caffe_kernels.cpu.jit.memory import prefetch_floats
from caffe_kernels.cpu.jit.target import CACHE_LINE
from caffe_kernels.cpu.runtime.kernel import kernel, launch, max_tasks, task_range
from caffe_kernels.jobs import Floats, Transpose
from caffe_kernels.sizes import ceil_div, round_up

_FEW_ROWS = 4  # With at most this many rows, plain dot products are limited by memory bandwidth alone.


class Size(NamedTuple):
    rows: int
    columns: int
    depth: int


class Gemm(NamedTuple):
    """c = a·b or c += a·b. Each task makes one block of c, a block of depth at a time."""

    size: Size
    block: Size
    a: Floats
    a_row: int  # the step between a's rows
    a_step: int  # the step along a row of a
    b: Floats
    c: Floats
    add: int
    width: Constexpr


class Gemv(NamedTuple):
    """c = a·bᵀ, for an `a` of few rows."""

    size: Size
    a: Floats
    b: Floats
    c: Floats


def gemm(
    context: Context, trans_a: bool, trans_b: bool, a: Array, b: Array, c: Array, accumulate: bool
) -> list[Launch]:
    """Covers what InnerProduct needs: a·bᵀ without accumulating, a·b and aᵀ·b."""
    rows, columns = c.shape
    if trans_a:  # c is the large matrix, so it is written along its rows.
        return [gemm_launch(a.T, b, c, Size(4 * ROWS, 4096, 256), accumulate)]
    if not trans_b:  # b is the large matrix, so a few of its rows are read at a time.
        return [gemm_launch(a, b, c, Size(32 * ROWS, ceil_div(columns, max_tasks() // 2), 32), accumulate)]
    if rows <= _FEW_ROWS:
        return [launch(Gemv(Size(rows, columns, a.shape[1]), a, b, c))]
    # cᵀ = b·aᵀ transposes only the small matrices.
    a_t, c_t = context.memory.scratch(*a.T.shape), context.memory.scratch(*c.T.shape)
    return [
        launch(Transpose(1, rows, a.shape[1], a, a_t)),
        gemm_launch(b, a_t, c_t, Size(8 * ROWS, 256, 1024), False),
        launch(Transpose(1, columns, rows, c_t, c)),
    ]


def gemm_launch(a: Array, b: Array, c: Array, block: Size, add: bool) -> Launch:
    width = best_width(c.shape[1])
    block = block._replace(columns=round_up(block.columns, width))
    a_row, a_step = (stride // a.itemsize for stride in a.strides)
    return launch(Gemm(Size(len(c), c.shape[1], len(b)), block, a, a_row, a_step, b, c, add, width))


@kernel(tasks=lambda job: ceil_div(job.size.rows, job.block.rows) * ceil_div(job.size.columns, job.block.columns))
def blocked_gemm(job: Gemm, task: int, tasks: int, scratch: Floats) -> None:
    (rows, columns, depth), block = job.size, job.block
    down, across = divmod(task, ceil_div(columns, block.columns))
    top, left = down * block.rows, across * block.columns
    for k in range(0, depth, block.depth):
        a = job.a + (top * job.a_row + k * job.a_step)
        for column in range(left, min(left + block.columns, columns), int(job.width)):
            b, c = job.b + (k * columns + column), job.c + (top * columns + column)
            size = min(block.rows, rows - top), columns - column, min(block.depth, depth - k)
            add, lookahead = job.add > 0 or k > 0, 2 * int(job.width)
            next_a, next_b = (a + ROWS * job.a_row, ROWS, ROWS * job.a_row), (b + lookahead, columns, CACHE_LINE)
            for row in range(size[0] if size[2] < CACHE_LINE * 2 else 0):  # With little depth, c is the bottleneck.
                prefetch_floats(c + (row * columns + lookahead), int(job.width))
            multiply_panel((a, job.a_row, job.a_step), (b, columns), (c, columns), size, add, next_a, next_b, job.width)


@kernel(tasks=lambda job: min(ceil_div(job.size.columns * job.size.depth, 1 << 15), 4 * max_tasks()))
def gemv(job: Gemv, task: int, tasks: int, scratch: Floats) -> None:
    rows, columns, depth = job.size
    for group in task_range(ceil_div(columns, 4), task, tasks):
        # Four streams of weights hide more of the memory's latency than one.
        j0 = 4 * group
        j1, j2, j3 = min(j0 + 1, columns - 1), min(j0 + 2, columns - 1), min(j0 + 3, columns - 1)
        for row in range(rows):
            s0 = s1 = s2 = s3 = splat(0, TWO_REGISTERS)
            for k in range(0, depth, int(TWO_REGISTERS)):
                b, count = job.b + k, depth - k
                x = load(job.a + (row * depth + k), count, TWO_REGISTERS)
                s0 = fma(load(b + j0 * depth, count, TWO_REGISTERS), x, s0)
                s1 = fma(load(b + j1 * depth, count, TWO_REGISTERS), x, s1)
                s2 = fma(load(b + j2 * depth, count, TWO_REGISTERS), x, s2)
                s3 = fma(load(b + j3 * depth, count, TWO_REGISTERS), x, s3)
            c = job.c + row * columns
            c[j0], c[j1], c[j2], c[j3] = reduce_add(s0), reduce_add(s1), reduce_add(s2), reduce_add(s3)

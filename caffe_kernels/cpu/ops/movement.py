"""Kernels that copy, transpose and add."""

from caffe_kernels.cpu.jit.language import inline, load, store, transpose_square
from caffe_kernels.cpu.jit.memory import copy_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.jobs import Copy, Floats, Sum, Transpose
from caffe_kernels.sizes import ceil_div

_SIDE = 64  # Transposing works on blocks that fit in L1.
_STRIP = 1024  # A matrix with a side shorter than a vector is transposed in strips of this length.


@kernel()
def copy(job: Copy, task: int, tasks: int, scratch: Floats) -> None:
    for row in task_range(job.rows, task, tasks):
        copy_floats(job.x + row * job.x_step, job.y + row * job.y_step, job.channels)


@kernel()
def add(job: Sum, task: int, tasks: int, scratch: Floats) -> None:
    rows = task_range(job.rows, task, tasks)
    end = rows.stop * job.channels
    for at in range(rows.start * job.channels, end, LANES):
        value = load(job.a + at, end - at)
        for term in (job.b, job.c, job.d):
            if term:
                value += load(term + at, end - at)
        store(job.y + at, end - at, value)


@inline
def transpose_strip(job: Transpose, image: int, first: int, count: int, short: int) -> None:
    """Where `short`, the length of the shorter side, is a constant, LLVM turns these loops into vector shuffles."""
    x, y = job.x + image * job.rows * job.columns, job.y + image * job.rows * job.columns
    if job.rows == short:
        for column in range(first, first + count):
            for row in range(short):
                y[column * short + row] = x[row * job.columns + column]
    else:
        for row in range(first, first + count):
            for column in range(short):
                y[column * job.rows + row] = x[row * short + column]


@kernel(tasks=lambda job: min(ceil_div(job.images * job.rows * job.columns, 8192), max_tasks()))
def transpose(job: Transpose, task: int, tasks: int, scratch: Floats) -> None:
    rows, columns = job.rows, job.columns
    short, long = min(rows, columns), max(rows, columns)
    if short < LANES:
        strips = ceil_div(long, _STRIP)
        for strip in task_range(job.images * strips, task, tasks):
            image, first = strip // strips, strip % strips * _STRIP
            if short == 2:
                transpose_strip(job, image, first, min(_STRIP, long - first), 2)
            elif short == 3:
                transpose_strip(job, image, first, min(_STRIP, long - first), 3)
            else:
                transpose_strip(job, image, first, min(_STRIP, long - first), short)
        return
    down, across = ceil_div(rows, _SIDE), ceil_div(columns, _SIDE)
    for block in task_range(job.images * down * across, task, tasks):
        x, y = job.x + block // (down * across) * rows * columns, job.y + block // (down * across) * rows * columns
        top, left = block // across % down * _SIDE, block % across * _SIDE
        bottom, right = min(top + _SIDE, rows), min(left + _SIDE, columns)
        for i in range(top, bottom, LANES):
            for j in range(left, right, LANES):
                # A square that would cross the edge is moved back, and writes some values a second time.
                row, column = min(i, rows - LANES), min(j, columns - LANES)
                transpose_square(x + (row * columns + column), columns, y + (column * rows + row), rows)

"""Kernels that copy, transpose and add."""

from caffe_kernels.cpu.conv.microkernel import LINE
from caffe_kernels.cpu.jit.language import ONE_REGISTER, inline, load, prefetch, share, store, turn
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import busy_tasks, kernel
from caffe_kernels.jobs import Copy, Floats, Sum, Transpose
from caffe_kernels.sizes import ceil_div

_SIDE = 64  # Transposing works on blocks that fit in the first cache.
_STRIP = 1024


@inline
def copy_floats(source: Floats, target: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store(target + at, count - at, load(source + at, count - at, ONE_REGISTER))


@inline
def zero_floats(target: Floats, count: int) -> None:
    for at in range(count):
        target[at] = 0


@kernel()
def copy(job: Copy, task: int, tasks: int, scratch: Floats) -> None:
    for row in share(job.rows, task, tasks):
        copy_floats(job.x + row * job.x_step, job.y + row * job.y_step, job.channels)


@kernel()
def add(job: Sum, task: int, tasks: int, scratch: Floats) -> None:
    rows = share(job.rows, task, tasks)
    end = rows.stop * job.channels
    for at in range(rows.start * job.channels, end, LANES):
        value = load(job.a + at, end - at, ONE_REGISTER)
        for term in (job.b, job.c, job.d):
            if term:
                value += load(term + at, end - at, ONE_REGISTER)
        store(job.y + at, end - at, value)


@inline
def transpose_strip(job: Transpose, image: int, first: int, count: int, short: int) -> None:
    """Given a constant for the short side, the compiler makes vector shuffles of these loops."""
    x, y = job.x + image * job.rows * job.columns, job.y + image * job.rows * job.columns
    if job.rows == short:
        for column in range(first, first + count):
            for row in range(short):
                y[column * short + row] = x[row * job.columns + column]
    else:
        for row in range(first, first + count):
            for column in range(short):
                y[column * job.rows + row] = x[row * short + column]


@kernel(tasks=lambda job: min(ceil_div(job.images * job.rows * job.columns, 8192), busy_tasks()))
def transpose(job: Transpose, task: int, tasks: int, scratch: Floats) -> None:
    rows, columns = job.rows, job.columns
    short, long = min(rows, columns), max(rows, columns)
    if short < LANES:
        strips = ceil_div(long, _STRIP)
        for strip in share(job.images * strips, task, tasks):
            image, first = strip // strips, strip % strips * _STRIP
            if short == 2:
                transpose_strip(job, image, first, min(_STRIP, long - first), 2)
            elif short == 3:
                transpose_strip(job, image, first, min(_STRIP, long - first), 3)
            else:
                transpose_strip(job, image, first, min(_STRIP, long - first), short)
        return
    down, across = ceil_div(rows, _SIDE), ceil_div(columns, _SIDE)
    for block in share(job.images * down * across, task, tasks):
        x, y = job.x + block // (down * across) * rows * columns, job.y + block // (down * across) * rows * columns
        top, left = block // across % down * _SIDE, block % across * _SIDE
        bottom, right = min(top + _SIDE, rows), min(left + _SIDE, columns)
        for i in range(top, bottom, LANES):
            for j in range(left, right, LANES):
                # A last square that would hang over steps back, and writes some values a second time.
                row, column = min(i, rows - LANES), min(j, columns - LANES)
                turn(x + (row * columns + column), columns, y + (column * rows + row), rows)


@inline
def prefetch_floats(source: Floats, count: int) -> None:
    for at in range(0, count, LINE):
        prefetch(source + at)

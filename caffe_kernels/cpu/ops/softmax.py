"""Softmax along each row, and its gradient."""

from caffe_kernels import jobs
from caffe_kernels.cpu.jit.language import fma, inline, load, reduce_add, select, splat, store
from caffe_kernels.cpu.jit.memory import sum_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.jit.vector_math import exp
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Floats

_LONG_ROW = 4 * LANES
_BLOCK = 4096  # Short rows are taken this many elements at a time, which stay in L1.


@inline
def long_softmax(x: Floats, y: Floats, count: int) -> None:
    """Softmax of one row of at least LANES elements."""
    maxima = load(x + (count - LANES), LANES)
    for at in range(0, count - LANES, LANES):
        maxima = select(load(x + at, LANES) > maxima, load(x + at, LANES), maxima)
    store(y, LANES, maxima)
    largest = y[0]
    for lane in range(1, LANES):
        largest = max(largest, y[lane])
    for at in range(0, count, LANES):
        store(y + at, count - at, exp(load(x + at, count - at) - largest))
    inverse = 1 / sum_floats(y, count)
    for at in range(0, count, LANES):
        store(y + at, count - at, load(y + at, count - at) * inverse)


@kernel()
def softmax(job: jobs.Softmax, task: int, tasks: int, scratch: Floats) -> None:
    """Short rows are exponentiated in blocks of many rows, so that even two classes fill a vector."""
    rows, channels = task_range(job.rows, task, tasks), job.channels
    if channels >= _LONG_ROW:
        for row in rows:
            long_softmax(job.x + row * channels, job.y + row * channels, channels)
        return
    block = _BLOCK // channels
    for first in range(rows.start, rows.stop, block):
        start, end = first * channels, min(first + block, rows.stop) * channels
        for row in range(start, end, channels):
            largest = job.x[row]
            for at in range(row + 1, row + channels):
                largest = max(largest, job.x[at])
            for at in range(row, row + channels):
                job.y[at] = job.x[at] - largest
        for at in range(start, end, LANES):
            store(job.y + at, end - at, exp(load(job.y + at, end - at)))
        for row in range(start, end, channels):
            row_sum = 0.0
            for at in range(row, row + channels):
                row_sum += job.y[at]
            for at in range(row, row + channels):
                job.y[at] *= 1 / row_sum


@kernel()
def softmax_gradient(job: jobs.SoftmaxGradient, task: int, tasks: int, scratch: Floats) -> None:
    for row in task_range(job.rows, task, tasks):
        start, end, products = row * job.channels, (row + 1) * job.channels, splat(0)
        for at in range(start, end, LANES):
            products = fma(load(job.y + at, end - at), load(job.dy + at, end - at), products)
        dot = reduce_add(products)
        for at in range(start, end, LANES):
            store(job.dx + at, end - at, load(job.y + at, end - at) * (load(job.dy + at, end - at) - dot))

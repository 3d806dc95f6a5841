"""Pooling kernels."""

import math

from caffe_kernels.cpu.conv.microkernel import LINE
from caffe_kernels.cpu.jit.language import Width, fma, inline, inside, lanes, load, select, share, splat, store
from caffe_kernels.cpu.jit.target import LANES, REGISTERS
from caffe_kernels.cpu.ops.movement import prefetch_floats
from caffe_kernels.cpu.runtime.kernel import busy_tasks, kernel, parts
from caffe_kernels.jobs import Floats, PoolAxis, Pooling, PoolingGradient, Scatter
from caffe_kernels.sizes import ceil_div

WIDTH = Width(REGISTERS // 8 * LANES)
_AHEAD = 1024  # floats


@inline
def start(axis: PoolAxis, window: int) -> int:
    return window * axis.stride - axis.pad


@inline
def covered(axis: PoolAxis, window: int) -> range:
    """The input positions in a window."""
    return range(max(start(axis, window), 0), min(start(axis, window) + axis.kernel, axis.size))


@inline
def covering(axis: PoolAxis, position: int) -> range:
    """The windows that hold an input position."""
    padded = position + axis.pad
    return range(
        max(padded - axis.kernel + axis.stride, 0) // axis.stride, min(padded // axis.stride + 1, axis.outputs)
    )


@inline
def weight(job: Pooling, i: int, j: int) -> float:
    """One over the window's area, which counts the padding but not what hangs over it."""
    height = min(job.down.kernel, job.down.size + job.down.pad - start(job.down, i))
    width = min(job.across.kernel, job.across.size + job.across.pad - start(job.across, j))
    return 1 / (max(height, 1) * max(width, 1))


@inline
def place(job: Pooling, i: int, j: int, h: int, w: int) -> int:
    if job.gives_indices:
        return h * job.across.size + w
    return (h - start(job.down, i)) * job.across.kernel + w - start(job.across, j)


@inline
def pool_window(job: Pooling, image: Floats, i: int, j: int, at: int, count: int) -> None:
    heights, widths, width = covered(job.down, i), covered(job.across, j), job.across.size
    empty = heights.start >= heights.stop or widths.start >= widths.stop
    result = splat(0.0 if job.average or empty else -math.inf, WIDTH)
    winner = splat(-1 if empty else place(job, i, j, heights.start, widths.start), WIDTH)
    for h in heights:
        for w in widths:
            pixel = image + (h * width + w) * job.channels
            value = load(pixel, count, WIDTH)
            if h + job.down.stride >= heights.stop:  # These lines are new to the cache.
                prefetch_floats(pixel + _AHEAD, lanes(WIDTH))
            if job.average:
                result += value
                continue
            wins = (value > result) | (value != value)  # The first maximum wins, or the last NaN.
            result = select(wins, value, result)
            if job.argmax:
                winner = select(wins, place(job, i, j, h, w), winner)
    store(job.y + at, count, result * weight(job, i, j) if job.average else result)
    if job.argmax:
        store(job.argmax + at, count, winner)


@kernel(tasks=lambda job: min(parts(job.rows * job.down.kernel, job.channels), job.rows // job.across.outputs))
def pool(job: Pooling, task: int, tasks: int, scratch: Floats) -> None:
    down, across, channels = job.down, job.across, job.channels
    whole = channels // lanes(WIDTH) * lanes(WIDTH)
    for line in share(job.rows // across.outputs, task, tasks):
        image, i = divmod(line, down.outputs)
        x = job.x + image * down.size * across.size * channels
        for j in range(across.outputs):
            at = (line * across.outputs + j) * channels
            for channel in range(0, whole, lanes(WIDTH)):
                pool_window(job, x + channel, i, j, at + channel, lanes(WIDTH))
            if whole < channels:
                pool_window(job, x + whole, i, j, at + whole, channels - whole)


@kernel(tasks=lambda job: min(parts(job.rows, job.channels), job.rows // job.pooling.across.size))
def unpool(job: PoolingGradient, task: int, tasks: int, scratch: Floats) -> None:
    pooling, down, across, channels = job.pooling, job.pooling.down, job.pooling.across, job.channels
    for line in share(job.rows // across.size, task, tasks):
        image, h = divmod(line, down.size)
        window_rows = covering(down, h)
        for w in range(across.size):
            row, window_columns = line * across.size + w, covering(across, w)
            for channel in range(0, channels, lanes(WIDTH)):
                own, gradient, count = row * channels + channel, splat(0, WIDTH), channels - channel
                if job.addend:
                    gradient = load(job.addend + own, count, WIDTH)
                    if job.masks:
                        gradient = select(load(pooling.x + own, count, WIDTH) > 0, gradient, splat(0, WIDTH))
                for i in window_rows:
                    for j in window_columns:
                        at = ((image * down.outputs + i) * across.outputs + j) * channels + channel
                        dy = load(job.dy + at, count, WIDTH)
                        if pooling.average:
                            gradient = fma(dy, weight(pooling, i, j), gradient)
                        else:
                            if job.masks:
                                dy = select(load(pooling.y + at, count, WIDTH) > 0, dy, splat(0, WIDTH))
                            won = load(pooling.argmax + at, count, WIDTH) == place(pooling, i, j, h, w)
                            gradient = select(won, gradient + dy, gradient)
                store(job.dx + own, count, gradient)


@kernel(tasks=lambda job: min(job.rows // job.area * ceil_div(job.channels, LINE), busy_tasks()))
def scatter(job: Scatter, task: int, tasks: int, scratch: Floats) -> None:
    """A task has whole planes, so that of values with one position the last always wins."""
    channels, runs = job.channels, ceil_div(job.channels, LINE)
    for piece in share(job.rows // job.area * runs, task, tasks):
        image, first = piece // runs, piece % runs * LINE
        for row in range(image * job.area, (image + 1) * job.area):
            for channel in range(first, min(first + LINE, channels)):
                own = row * channels + channel
                position = job.positions[own]
                if job.bad_index and not -1 < position < job.plane_area:
                    job.bad_index[1] = position
                placed = (image * job.plane_area + inside(position, job.plane_area)) * channels + channel
                job.y[own if job.gathers else placed] = job.x[placed if job.gathers else own]

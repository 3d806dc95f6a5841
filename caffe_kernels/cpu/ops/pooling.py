"""Max and average pooling, their gradient, and the scatter of max unpooling."""

import math

from caffe_kernels.cpu.jit.language import Constexpr, fma, inline, load, select, splat, store
from caffe_kernels.cpu.jit.memory import prefetch_floats, safe_index
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES, REGISTERS
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, parts, task_range
from caffe_kernels.jobs import Floats, PoolAxis, Pooling, PoolingGradient, Scatter
from caffe_kernels.sizes import ceil_div

WIDTH = Constexpr(REGISTERS // 8 * LANES)  # channels at a time
_PREFETCH_DISTANCE = 1024  # floats


@inline
def window_start(axis: PoolAxis, window: int) -> int:
    return window * axis.stride - axis.pad


@inline
def positions_in(axis: PoolAxis, window: int) -> range:
    start = window_start(axis, window)
    return range(max(start, 0), min(start + axis.kernel, axis.size))


@inline
def windows_over(axis: PoolAxis, position: int) -> range:
    padded = position + axis.pad
    first = max(padded - axis.kernel + axis.stride, 0) // axis.stride
    return range(first, min(padded // axis.stride + 1, axis.outputs))


@inline
def inverse_area(job: Pooling, i: int, j: int) -> float:
    """As in Caffe, a window's area includes the padding, but not what lies beyond the padding."""
    height = min(job.down.kernel, job.down.size + job.down.pad - window_start(job.down, i))
    width = min(job.across.kernel, job.across.size + job.across.pad - window_start(job.across, j))
    return 1 / (max(height, 1) * max(width, 1))


@inline
def argmax_code(job: Pooling, i: int, j: int, h: int, w: int) -> int:
    """What `argmax` holds if pixel (h, w) is the maximum of window (i, j): its index in the plane or the window."""
    if job.gives_indices:
        return h * job.across.size + w
    return (h - window_start(job.down, i)) * job.across.kernel + w - window_start(job.across, j)


@inline
def pool_window(job: Pooling, image: Floats, i: int, j: int, at: int, count: int) -> None:
    heights, widths, width = positions_in(job.down, i), positions_in(job.across, j), job.across.size
    empty = heights.start >= heights.stop or widths.start >= widths.stop
    result = splat(0.0 if job.average or empty else -math.inf, WIDTH)
    argmax = splat(-1 if empty else argmax_code(job, i, j, heights.start, widths.start), WIDTH)
    for h in heights:
        for w in widths:
            pixel = image + (h * width + w) * job.channels
            value = load(pixel, count, WIDTH)
            if h + job.down.stride >= heights.stop:  # No earlier window has brought these rows into the cache.
                prefetch_floats(pixel + _PREFETCH_DISTANCE, int(WIDTH))
            if job.average:
                result += value
                continue
            wins = (value > result) | (value != value)  # The first maximum wins, or the last NaN.
            result = select(wins, value, result)
            if job.argmax:
                argmax = select(wins, argmax_code(job, i, j, h, w), argmax)
    store(job.y + at, count, result * inverse_area(job, i, j) if job.average else result)
    if job.argmax:
        store(job.argmax + at, count, argmax)


@kernel(tasks=lambda job: min(parts(job.rows * job.down.kernel, job.channels), job.rows // job.across.outputs))
def pool(job: Pooling, task: int, tasks: int, scratch: Floats) -> None:
    down, across, channels = job.down, job.across, job.channels
    whole = channels // int(WIDTH) * int(WIDTH)
    for line in task_range(job.rows // across.outputs, task, tasks):
        image, i = divmod(line, down.outputs)
        x = job.x + image * down.size * across.size * channels
        for j in range(across.outputs):
            at = (line * across.outputs + j) * channels
            for channel in range(0, whole, int(WIDTH)):
                pool_window(job, x + channel, i, j, at + channel, int(WIDTH))
            if whole < channels:
                pool_window(job, x + whole, i, j, at + whole, channels - whole)


@kernel(tasks=lambda job: min(parts(job.rows, job.channels), job.rows // job.pooling.across.size))
def pool_gradient(job: PoolingGradient, task: int, tasks: int, scratch: Floats) -> None:
    pooling, down, across, channels = job.pooling, job.pooling.down, job.pooling.across, job.channels
    for line in task_range(job.rows // across.size, task, tasks):
        image, h = divmod(line, down.size)
        window_rows = windows_over(down, h)
        for w in range(across.size):
            row, window_columns = line * across.size + w, windows_over(across, w)
            for channel in range(0, channels, int(WIDTH)):
                offset, gradient, count = row * channels + channel, splat(0, WIDTH), channels - channel
                if job.addend:
                    gradient = load(job.addend + offset, count, WIDTH)
                    if job.masks_bottom_diff:
                        gradient = select(load(pooling.x + offset, count, WIDTH) > 0, gradient, splat(0, WIDTH))
                for i in window_rows:
                    for j in window_columns:
                        at = ((image * down.outputs + i) * across.outputs + j) * channels + channel
                        dy = load(job.dy + at, count, WIDTH)
                        if pooling.average:
                            gradient = fma(dy, inverse_area(pooling, i, j), gradient)
                        else:
                            if job.masks_bottom_diff:
                                dy = select(load(pooling.y + at, count, WIDTH) > 0, dy, splat(0, WIDTH))
                            is_maximum = load(pooling.argmax + at, count, WIDTH) == argmax_code(pooling, i, j, h, w)
                            gradient = select(is_maximum, gradient + dy, gradient)
                store(job.dx + offset, count, gradient)


@kernel(tasks=lambda job: min(job.rows // job.area * ceil_div(job.channels, CACHE_LINE), max_tasks()))
def scatter(job: Scatter, task: int, tasks: int, scratch: Floats) -> None:
    """Each task has whole planes, so that if two values have the same position, the later one always wins."""
    channels, blocks = job.channels, ceil_div(job.channels, CACHE_LINE)
    for piece in task_range(job.rows // job.area * blocks, task, tasks):
        image, first = piece // blocks, piece % blocks * CACHE_LINE
        for row in range(image * job.area, (image + 1) * job.area):
            for channel in range(first, min(first + CACHE_LINE, channels)):
                offset = row * channels + channel
                position = job.positions[offset]
                if job.bad_index and not -1 < position < job.plane_area:
                    job.bad_index[1] = position
                in_plane = (image * job.plane_area + safe_index(position, job.plane_area)) * channels + channel
                job.y[offset if job.gathers else in_plane] = job.x[in_plane if job.gathers else offset]

"""Exponentials and logarithms, what is built on them, and the kernels of softmax."""

import math

from caffe_kernels import jobs
from caffe_kernels.cpu.jit.language import (
    ONE_REGISTER,
    Vector,
    fma,
    inline,
    into_exponent,
    out_of_exponent,
    select,
    share,
    splat,
    store,
    total,
)
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.runtime.kernel import kernel
from caffe_kernels.jobs import Floats

_ROUNDER = 1.5 * 2**23 + 127  # Adding it rounds to a whole number, left in the low bits with the exponent's bias.
_LN2_HIGH = 0.693359375  # few enough bits that multiples of it are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_LOWEST, _HIGHEST = -87.3, 88.0  # Beyond these, 2^n has no exponent.
_LONG_ROW = 4 * LANES
_NEAR_ZERO = 0.1  # x², below which tanh by way of exp would lose its digits
_BLOCK = 4096  # elements of softmax at a time, which stay in the first cache


@inline
def exp(x: Vector) -> Vector:
    """2^n·exp(r), where x = n·ln 2 + r and the series for exp(r) is short."""
    held = select(x > _HIGHEST, _HIGHEST, x)
    rounded = fma(held, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r, series = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, held)), splat(1 / 720, ONE_REGISTER)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, r, coefficient)
    return select(x < _LOWEST, 0, series * into_exponent(rounded))


@inline
def unbounded_exp(x: Vector) -> Vector:
    """It goes on to the largest float32, and then overflows."""
    held = exp(select(x > _HIGHEST, x - 1, x))
    return select(x > _HIGHEST, held * math.e, held)


@inline
def log(x: Vector) -> Vector:
    """n·ln 2 + 2·atanh((m − 1) / (m + 1)), where x = m·2^n and m is near 1."""
    one = splat(1, ONE_REGISTER)
    shift = select(x < 1, 64, one * -64)  # It keeps denormal and huge numbers clear of the exponent's ends.
    moved = x * into_exponent(shift + _ROUNDER)
    n = out_of_exponent(moved * math.sqrt(2)) - 127
    m, n = moved * into_exponent(fma(n, -1, _ROUNDER)), n - shift
    ratio, series = (m - 1) / (m + 1), one * (2 / 9)
    for coefficient in (2 / 7, 2 / 5, 2 / 3, 2.0):
        series = fma(series, ratio * ratio, coefficient)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, series * ratio))
    return select(x > 0, select(x < math.inf, result, x), select(x == 0, -math.inf, one * math.nan))


@inline
def logistic(x: Vector) -> Vector:
    return splat(1, ONE_REGISTER) / (exp(x * -1) + 1)


@inline
def tanh(x: Vector) -> Vector:
    square, series = x * x, splat(62 / 2835, ONE_REGISTER)
    for coefficient in (-17 / 315, 2 / 15, -1 / 3, 1.0):
        series = fma(series, square, coefficient)
    return select(square < _NEAR_ZERO, x * series, fma(logistic(x * 2), 2, -1))


@inline
def long_softmax(x: Floats, y: Floats, count: int) -> None:
    """The row must fill a vector."""
    most = get(x + (count - LANES), LANES)
    for at in range(0, count - LANES, LANES):
        most = select(get(x + at, LANES) > most, get(x + at, LANES), most)
    store(y, LANES, most)
    largest, sums = y[0], splat(0, ONE_REGISTER)
    for lane in range(1, LANES):
        largest = max(largest, y[lane])
    for at in range(0, count, LANES):
        store(y + at, count - at, exp(get(x + at, count - at) - largest))
    for at in range(0, count, LANES):
        sums += get(y + at, count - at)
    inverse = 1 / total(sums)
    for at in range(0, count, LANES):
        store(y + at, count - at, get(y + at, count - at) * inverse)


@kernel()
def softmax(job: jobs.Softmax, task: int, tasks: int, scratch: Floats) -> None:
    """The exponentials of short rows run along a block of them, so that even two classes fill a vector."""
    rows, channels = share(job.rows, task, tasks), job.channels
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
            store(job.y + at, end - at, exp(get(job.y + at, end - at)))
        for row in range(start, end, channels):
            row_sum = 0.0
            for at in range(row, row + channels):
                row_sum += job.y[at]
            for at in range(row, row + channels):
                job.y[at] *= 1 / row_sum


@kernel()
def softmax_gradient(job: jobs.SoftmaxGradient, task: int, tasks: int, scratch: Floats) -> None:
    for row in share(job.rows, task, tasks):
        start, end, products = row * job.channels, (row + 1) * job.channels, splat(0, ONE_REGISTER)
        for at in range(start, end, LANES):
            products = fma(get(job.y + at, end - at), get(job.dy + at, end - at), products)
        expected = total(products)
        for at in range(start, end, LANES):
            store(job.dx + at, end - at, get(job.y + at, end - at) * (get(job.dy + at, end - at) - expected))

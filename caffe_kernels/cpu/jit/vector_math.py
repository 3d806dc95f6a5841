"""exp, log, sigmoid and tanh on one register of floats."""

import math

from caffe_kernels.cpu.jit.language import Vector, exponent_of, fma, inline, pow2_from_low_bits, select, splat

_ROUNDER = 1.5 * 2**23 + 127  # Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
_LN2_HIGH = 0.693359375  # the leading bits of ln 2, so few that multiplying by an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_LOWEST, _HIGHEST = -87.3, 88.0  # Outside this range, exp's 2^n is not a normal float32.
_TANH_SERIES_MAX_SQUARE = 0.1  # Where x² is below this, computing tanh from exp would lose precision.


@inline
def exp(x: Vector) -> Vector:
    """2^n·exp(r), where x = n·ln 2 + r and r suits a short series. It is 0 below _LOWEST, and flat above _HIGHEST."""
    clamped = select(x > _HIGHEST, _HIGHEST, x)
    rounded = fma(clamped, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r, series = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, clamped)), splat(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, r, coefficient)
    return select(x < _LOWEST, 0, series * pow2_from_low_bits(rounded))


@inline
def unbounded_exp(x: Vector) -> Vector:
    """An exp that does not saturate: it reaches the largest float32, and then overflows to infinity."""
    result = exp(select(x > _HIGHEST, x - 1, x))
    return select(x > _HIGHEST, result * math.e, result)


@inline
def log(x: Vector) -> Vector:
    """n·ln 2 + 2·atanh((m − 1) / (m + 1)), where x = m·2^n and m is near 1."""
    shift = select(x < 1, 64, -64)  # Scaling by 2^shift makes subnormal and huge numbers ordinary.
    scaled = x * pow2_from_low_bits(shift + _ROUNDER)
    n = exponent_of(scaled * math.sqrt(2)) - 127
    m, n = scaled * pow2_from_low_bits(fma(n, -1, _ROUNDER)), n - shift
    ratio, series = (m - 1) / (m + 1), splat(2 / 9)
    for coefficient in (2 / 7, 2 / 5, 2 / 3, 2.0):
        series = fma(series, ratio * ratio, coefficient)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, series * ratio))
    return select(x > 0, select(x < math.inf, result, x), select(x == 0, -math.inf, math.nan))


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (exp(x * -1) + 1)


@inline
def tanh(x: Vector) -> Vector:
    square, series = x * x, splat(62 / 2835)
    for coefficient in (-17 / 315, 2 / 15, -1 / 3, 1.0):
        series = fma(series, square, coefficient)
    return select(square < _TANH_SERIES_MAX_SQUARE, x * series, fma(sigmoid(x * 2), 2, -1))

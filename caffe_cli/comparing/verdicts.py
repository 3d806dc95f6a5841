"""Telling change from noise, in the logarithms of ratios.

Besides a true change, three things vary between two runs: the samples; each row, with where its memory happens to lie;
and the whole machine's speed. That drift is by far the largest, but it moves all rows alike. It is therefore measured
on the control rows, which have the same layers and kernels in both runs, and then subtracted.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from caffe_cli.comparing.estimates import CONTROL_SHARE, FEWEST_CONTROLS, Estimate
from caffe_core import Array

FALSE_ALARMS = 0.02  # the chance that any of a comparison's intervals misses the true ratio
_ROW_ERROR = 0.025  # the least standard deviation of a row between runs
_UNEVENNESS = 0.1  # Drift does not slow all kinds of work alike: rows differ by this fraction of it.
_DISTURBANCE_ERROR = 0.5  # A known disturbance hits some rows hard and spares others: they differ by this fraction.
SLIGHTEST = 0.0005  # A difference below this share of the total time is never a change.
_MAD_PER_DEVIATION = 0.6745  # A normal distribution's median absolute deviation, in standard deviations.


class Pair(NamedTuple):
    a: Estimate
    b: Estimate
    control: int | None = None  # Set for a control row. Its forward and backward pairs have the same number.
    jitter_ms: float = 0  # how much the time varies between runs, however short it is

    @property
    def raw(self) -> float:
        return math.log(self.b.ms / self.a.ms)

    @property
    def detrended(self) -> float:
        return math.log(self.b.detrended_ms / self.a.detrended_ms)

    @property
    def error(self) -> float:
        return math.hypot(self.a.error, self.b.error)


class Interval(NamedTuple):
    """Ratios of b to a."""

    adjusted: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "slower" if self.low > 1 else "faster" if self.high < 1 else "noise"


class NoiseModel:
    """Gives each row's confidence interval. `shift` is the control rows' common change, if `drift` can explain it.

    `disturbance` is the logarithm of the factor by which the machine is known to have been slowed.
    """

    def __init__(self, rows: Sequence[Pair], total: Pair, drift: float, disturbance: float) -> None:
        self._total, self._disturbance = total, disturbance
        self._allowance = math.log1p(drift)
        self._scatter = 1.0  # how much more the control rows vary than their own errors predict
        self._z = z_score(len(rows))
        self.shift: float | None = None
        controls = [row for row in rows if row.control is not None and row.a.ms > CONTROL_SHARE * total.a.ms]
        if len({row.control for row in controls}) >= FEWEST_CONTROLS:
            ratios, errors = np.array([(row.detrended, math.hypot(row.error, _ROW_ERROR)) for row in controls]).T
            shift = _weighted_median(ratios, errors**-2)
            if abs(shift) <= self._allowance + 2 * total.error + _ROW_ERROR * bool(drift):
                self.shift = shift
                residuals = [abs(row.detrended - shift) / self._error(row) for row in controls]
                safety = 1 + len(residuals) ** -0.5  # A few rows may agree by luck.
                self._scatter = max(safety * float(np.median(residuals)) / _MAD_PER_DEVIATION, 1)

    def row(self, pair: Pair) -> Interval:
        if self.shift is None:
            return self._unadjusted(pair, math.hypot(self._error(pair), self._total.error))
        centre, margin = pair.detrended - self.shift, self._margin(pair, self._error(pair))
        return interval_of(centre, centre - margin, centre + margin)

    def total(self, pair: Pair, outside_rows: float) -> Interval:
        """A change that all rows share may be drift or may be real, so the total's interval covers both."""
        if self.shift is None:
            return self._unadjusted(pair, self._error(pair))
        centre = pair.raw - self.shift
        margin = self._margin(pair, self._error(pair)) + min(outside_rows, 1) * self._allowance
        return interval_of(centre, min(centre, pair.raw) - margin, max(centre, pair.raw) + margin)

    def _unadjusted(self, pair: Pair, error: float) -> Interval:
        margin = self._allowance + self._margin(pair, error)
        return interval_of(pair.raw, pair.raw - margin, pair.raw + margin)

    def _error(self, pair: Pair) -> float:
        uneven = _UNEVENNESS * (self.shift or 0), _DISTURBANCE_ERROR * self._disturbance
        return self._scatter * math.hypot(pair.error, _ROW_ERROR, *uneven)

    def _margin(self, pair: Pair, error: float) -> float:
        ms, negligible = min(pair.a.ms, pair.b.ms), SLIGHTEST * min(self._total.a.ms, self._total.b.ms)
        return max(self._z * error + math.log1p(pair.jitter_ms / ms), math.log1p(negligible / ms))


def z_score(rows: int) -> float:
    """Half an interval's width in standard errors, for this many rows and a total."""
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / (rows + 1))


def interval_of(*logarithms: float) -> Interval:
    return Interval(*(math.exp(min(each, 50)) for each in logarithms))


def _weighted_median(values: Array, weights: Array) -> float:
    """No weight counts for more than the middle one, so that one steady row cannot carry the vote."""
    return float(np.quantile(values, 0.5, weights=np.minimum(weights, np.median(weights)), method="inverted_cdf"))

"""Telling change from noise, in the logarithms of ratios.

Between two runs three things move besides a true change: the samples; each row, with where its memory happens to
lie; and the whole machine. The last is by far the largest, but it moves all rows alike, so they can measure it.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from caffe_cli.comparing.estimates import FEWEST_WITNESSES, WITNESS_SHARE, Estimate
from caffe_core import Array

FALSE_ALARMS = 0.02  # the chance that any of a comparison's intervals misses
_ROW_ERROR = 0.025  # between runs, at least
_UNEVENNESS = 0.1  # of the machine's drift, which does not slow all kinds of work quite alike
_UNREST_ERROR = 0.5  # of a disturbance that was seen, which strikes some rows hard and spares others
_SLIGHTEST = 0.0005  # of the total: less is never a change
_MEDIAN_DEVIATION = 0.6745  # standard deviations


class Pair(NamedTuple):
    a: Estimate
    b: Estimate
    witness: int | None = None  # Where both runs do the same layers with the same kernels, a number for those layers.
    jitter_ms: float = 0  # between runs, however brief it is

    @property
    def raw(self) -> float:
        return math.log(self.b.ms / self.a.ms)

    @property
    def steadied(self) -> float:
        return math.log(self.b.steadied_ms / self.a.steadied_ms)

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


class Judge:
    """`shift` is the drift that the rows have in common, or None if they cannot show it or it is more than `drift`.

    `unrest` is the logarithm of how much the machine is known to have been disturbed.
    """

    def __init__(self, rows: Sequence[Pair], total: Pair, drift: float, unrest: float) -> None:
        self._total, self._allowance, self._unrest, self._scatter = total, math.log1p(drift), unrest, 1.0
        self._z = NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / (len(rows) + 1))
        self.shift: float | None = None
        witnesses = [row for row in rows if row.witness is not None and row.a.ms > WITNESS_SHARE * total.a.ms]
        if len({row.witness for row in witnesses}) >= FEWEST_WITNESSES:
            ratios, errors = np.array([(row.steadied, math.hypot(row.error, _ROW_ERROR)) for row in witnesses]).T
            shift = _weighted_median(ratios, errors**-2)
            if abs(shift) <= self._allowance + 2 * total.error + _ROW_ERROR * bool(drift):
                self.shift = shift
                strays = [abs(row.steadied - shift) / self._error(row) for row in witnesses]
                doubt = 1 + len(strays) ** -0.5  # A few rows may agree by luck.
                self._scatter = max(doubt * float(np.median(strays)) / _MEDIAN_DEVIATION, 1)

    def row(self, pair: Pair) -> Interval:
        if self.shift is None:
            return self._unadjusted(pair, math.hypot(self._error(pair), self._total.error))
        centre, reach = pair.steadied - self.shift, self._reach(pair, self._error(pair))
        return _interval(centre, centre - reach, centre + reach)

    def total(self, pair: Pair, outside_rows: float) -> Interval:
        """What all rows share may be drift or may be real, so the interval covers both."""
        if self.shift is None:
            return self._unadjusted(pair, self._error(pair))
        centre = pair.raw - self.shift
        reach = self._reach(pair, self._error(pair)) + min(outside_rows, 1) * self._allowance
        return _interval(centre, min(centre, pair.raw) - reach, max(centre, pair.raw) + reach)

    def _unadjusted(self, pair: Pair, error: float) -> Interval:
        reach = self._allowance + self._reach(pair, error)
        return _interval(pair.raw, pair.raw - reach, pair.raw + reach)

    def _error(self, pair: Pair) -> float:
        uneven = _UNEVENNESS * (self.shift or 0), _UNREST_ERROR * self._unrest
        return self._scatter * math.hypot(pair.error, _ROW_ERROR, *uneven)

    def _reach(self, pair: Pair, error: float) -> float:
        ms, negligible = min(pair.a.ms, pair.b.ms), _SLIGHTEST * min(self._total.a.ms, self._total.b.ms)
        return max(self._z * error + math.log1p(pair.jitter_ms / ms), math.log1p(negligible / ms))


def _interval(*logarithms: float) -> Interval:
    return Interval(*(math.exp(min(each, 50)) for each in logarithms))


def _weighted_median(values: Array, weights: Array) -> float:
    """No weight counts for more than the middle one, so that one steady row cannot carry the vote."""
    return float(np.quantile(values, 0.5, weights=np.minimum(weights, np.median(weights)), method="inverted_cdf"))

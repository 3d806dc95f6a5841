"""Estimating a row's time from one run's samples, and how much that estimate would vary between runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffe_cli.comparing.saved import SavedRun, SavedStep, Series
from caffe_cli.timing.samples import BLOCKS, UNKNOWN_ERROR, margin
from caffe_core import Array

FEWEST_CONTROLS = 3  # It takes this many rows to measure the machine's drift, so that one changed row is outvoted.
CONTROL_SHARE = 0.002  # Rows with a smaller share of the time say little about the machine.
_ERROR_PER_MARGIN = 0.75  # The standard deviation between runs is this fraction of one run's 95% margin.
_IQR_PER_DEVIATION = 1.349  # A normal distribution's interquartile range, in standard deviations.
_MEDIANS_ERROR = 1.253  # A median's standard error is this many times a mean's.


class Estimate(NamedTuple):
    ms: float  # the median
    detrended_ms: float  # the median after dividing out the machine's changes of speed during the run
    error: float  # the relative standard deviation between runs


class Estimator:
    """A slow spell of the machine slows all rows. `slowdown` holds its factor in each iteration, to divide out."""

    def __init__(self, run: SavedRun) -> None:
        least = CONTROL_SHARE * run.passes["total"].median
        self.iterations = len(run.passes["total"].samples)
        series = [each for step in run.steps for each in step.passes.values() if each.median > least]
        self.length = max((len(each.samples) for each in series), default=0)
        ratios = [each.samples / each.median for each in series if len(each.samples) == self.length]
        self.slowdown: Array = np.maximum(np.median(ratios, axis=0), 1e-3) if len(ratios) >= FEWEST_CONTROLS else 1.0

    def of_steps(self, steps: Sequence[SavedStep], direction: str) -> Estimate:
        parts = [step.passes[direction] for step in steps if direction in step.passes]
        ms = sum(part.median for part in parts)
        if ms and self.length and all(len(part.samples) == self.length for part in parts):
            samples = np.sum([part.samples for part in parts], axis=0)
            if (median := np.median(samples)) > 0:
                detrended = samples / self.slowdown
                return Estimate(ms, ms * float(np.median(detrended) / median), _error(detrended))
        if not ms or self.iterations < 3:
            return Estimate(ms, ms, UNKNOWN_ERROR)
        deviation = sum(part.iqr for part in parts) / _IQR_PER_DEVIATION / ms
        return Estimate(ms, ms, _MEDIANS_ERROR * deviation / min(self.iterations, BLOCKS) ** 0.5)


def of_total(series: Series) -> Estimate:
    return Estimate(series.median, series.median, _error(series.samples))


def _error(samples: Array) -> float:
    return UNKNOWN_ERROR if (found := margin(samples)) is None else _ERROR_PER_MARGIN * found

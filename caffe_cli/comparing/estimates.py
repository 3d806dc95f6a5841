"""How long some steps take within one run, and how surely."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffe_cli.comparing.saved import SavedRun, Series
from caffe_cli.timing.samples import STRETCHES, margin
from caffe_core import Array

FEWEST_WITNESSES = 3  # So many rows can outvote one that changes.
WITNESS_SHARE = 0.002  # of the time: briefer rows say little about the machine
_UNKNOWN_ERROR = 0.4  # of one or two samples, which may both have been interrupted
_MARGINS = 0.75  # in a standard deviation between runs, which is more than within one
_MIDDLE_HALF = 1.349  # standard deviations
_MEDIANS_ERROR = 1.253  # times that of a mean


class Estimate(NamedTuple):
    ms: float  # the median
    steadied_ms: float  # with the machine's changes of pace taken out
    error: float  # how much that would differ in another run: a standard deviation, as a fraction


class Estimator:
    """When the machine slows down for a while, all rows do, so each is judged against the others' pace."""

    def __init__(self, run: SavedRun) -> None:
        least, self.iterations = WITNESS_SHARE * run.passes["total"].median, len(run.passes["total"].samples)
        series = [each for step in run.steps for each in step.passes.values() if each.median > least]
        self.length = max((len(each.samples) for each in series), default=0)
        paces = [each.samples / each.median for each in series if len(each.samples) == self.length]
        self.pace: Array = np.maximum(np.median(paces, axis=0), 1e-3) if len(paces) >= FEWEST_WITNESSES else 1.0

    def of_steps(self, parts: Sequence[Series]) -> Estimate:
        ms = sum(part.median for part in parts)
        if ms and self.length and all(len(part.samples) == self.length for part in parts):
            samples = np.sum([part.samples for part in parts], axis=0)
            if (usual := np.median(samples)) > 0:
                steadied = samples / self.pace
                return Estimate(ms, ms * float(np.median(steadied) / usual), _error(steadied))
        if not ms or self.iterations < 3:
            return Estimate(ms, ms, _UNKNOWN_ERROR)
        deviation = sum(part.middle_half for part in parts) / _MIDDLE_HALF / ms
        return Estimate(ms, ms, _MEDIANS_ERROR * deviation / min(self.iterations, STRETCHES) ** 0.5)


def of_total(series: Series) -> Estimate:
    return Estimate(series.median, series.median, _error(series.samples))


def _error(samples: Array) -> float:
    return _UNKNOWN_ERROR if (found := margin(samples)) is None else _MARGINS * found

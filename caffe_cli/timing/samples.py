"""Statistics of a series of timings: percentiles, outliers, the median's interval, and the change between pairs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from caffe_core import Array

Samples = list[float]  # milliseconds, in the order taken

BLOCKS, FEWEST_BUILDS = 8, 4
Z_95 = 1.96
UNKNOWN_ERROR = 0.4  # the error assumed for one or two samples, which may both have been interrupted
_STUDENT_95 = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}  # Student's t, by the number of blocks
_SHORTEST_MS = 1e-6
_FENCE = 3  # Tukey's outer fence: an outlier is this many interquartile ranges beyond a quartile.


def margin(samples: Sequence[float] | Array) -> float | None:
    """Half the width of the median's 95% interval, as a fraction of the median. None for too few samples.

    Consecutive samples are correlated, so only the medians of a few long blocks of them count as independent.
    """
    count = min(len(samples), BLOCKS)
    if count not in _STUDENT_95:
        return None
    medians = [np.median(block) for block in np.array_split(np.asarray(samples), count)]
    return float(_STUDENT_95[count] * np.std(medians, ddof=1) / count**0.5 / (np.median(samples) or 1))


class Change(NamedTuple):
    log: float  # the logarithm of a ratio
    error: float  # its standard error


def paired_change(a: Samples | Array, b: Samples | Array, builds: int) -> Change:
    """From `a` to `b`, whose samples were taken in pairs, on this many builds of the nets in turn.

    It is the mean of the middle third of the changes. Its error is the larger of what the pairs' scatter implies
    (Tukey and McLaughlin's formula) and what that of a few long blocks does, which includes the builds' differences.
    """
    count = min(len(a), len(b))
    logs = np.log(np.maximum(b[:count], _SHORTEST_MS) / np.maximum(a[:count], _SHORTEST_MS))
    blocks = min(max(builds, FEWEST_BUILDS), BLOCKS, count)
    if blocks not in _STUDENT_95:
        return Change(_trimmed_mean(logs), UNKNOWN_ERROR)
    of_pairs = 3 * np.std(np.clip(logs, *np.quantile(logs, [1 / 3, 2 / 3])), ddof=1) / count**0.5
    p25, p75 = np.percentile(logs, [25, 75])
    fenced = np.clip(logs, p25 - _FENCE * (p75 - p25), p75 + _FENCE * (p75 - p25))  # A short block may be all outliers.
    means = [_trimmed_mean(block) for block in np.array_split(fenced, blocks)]
    of_blocks = _STUDENT_95[blocks] / Z_95 * np.std(means, ddof=1) / blocks**0.5
    return Change(_trimmed_mean(logs), float(max(of_pairs, of_blocks)))


def _trimmed_mean(values: Array) -> float:
    cut = len(values) // 3
    return float(np.sort(values)[cut : len(values) - cut].mean())


def summary(samples: Samples) -> dict[str, Any] | None:
    if not samples:
        return None
    lowest, p25, median, p75, p90, p99, highest = np.percentile(samples, [0, 25, 50, 75, 90, 99, 100]).tolist()
    fence = _FENCE * (p75 - p25)
    return {
        "median": median,
        "p25": p25,
        "p75": p75,
        "p90": p90,
        "p99": p99,
        "min": lowest,
        "max": highest,
        "margin": margin(samples),
        "outliers": sum(not p25 - fence <= sample <= p75 + fence for sample in samples),
        "samples": samples,
    }

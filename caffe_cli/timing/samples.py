"""Statistics of a series of timings: median, quartiles, outliers and the median's confidence interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array

Samples = list[float]  # milliseconds, in the order taken

BLOCKS = 8
_STUDENT_95 = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}  # Student's t, by the number of blocks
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


def summary(samples: Samples) -> dict[str, Any] | None:
    if not samples:
        return None
    lowest, p25, median, p75, highest = np.percentile(samples, [0, 25, 50, 75, 100]).tolist()
    fence = _FENCE * (p75 - p25)
    return {
        "median": median,
        "p25": p25,
        "p75": p75,
        "min": lowest,
        "max": highest,
        "margin": margin(samples),
        "outliers": sum(not p25 - fence <= sample <= p75 + fence for sample in samples),
        "samples": samples,
    }

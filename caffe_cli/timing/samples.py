"""What a series of timings says: its middle, its spread, and how well the middle is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array

Samples = list[float]  # milliseconds, in the order taken

STRETCHES = 8
_STUDENT_95 = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}  # by the number of stretches
_FENCE = 3  # Tukey's, for values that are far out


def margin(samples: Sequence[float] | Array) -> float | None:
    """Half the width of the median's 95% interval, as a fraction of the median. None for too few samples.

    Neighbouring samples meet the same noise, so only the medians of long stretches count as independent.
    """
    count = min(len(samples), STRETCHES)
    if count not in _STUDENT_95:
        return None
    medians = [np.median(stretch) for stretch in np.array_split(np.asarray(samples), count)]
    return float(_STUDENT_95[count] * np.std(medians, ddof=1) / count**0.5 / (np.median(samples) or 1))


def summary(samples: Samples) -> dict[str, Any] | None:
    if not samples:
        return None
    lowest, p25, median, p75, highest = np.percentile(samples, [0, 25, 50, 75, 100]).tolist()
    reach = _FENCE * (p75 - p25)
    return {
        "median": median,
        "p25": p25,
        "p75": p75,
        "min": lowest,
        "max": highest,
        "margin": margin(samples),
        "outliers": sum(not p25 - reach <= sample <= p75 + reach for sample in samples),
        "samples": samples,
    }

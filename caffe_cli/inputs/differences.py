"""How far an array is from the one that was expected, and where it is furthest."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from caffe_cli.reports.output import Document
from caffe_core import Array, Shape

_SAFE = 1e-200  # A sum of squares above this has lost nothing to underflow.
_PIECE = 1 << 16  # elements, few enough that their float64 copies stay in the cache


class Element(NamedTuple):
    position: Shape
    found: float
    expected: float

    @classmethod
    def at(cls, offset: int, shape: Shape, found: float, expected: float) -> "Element":
        return cls(tuple(map(int, np.unravel_index(offset, shape))), float(found), float(expected))

    def document(self, keys: tuple[str, str] = ("found", "expected")) -> Document:
        """JSON has no NaN or infinity, so those become the strings that `float` reads."""
        values = (value if math.isfinite(value) else str(value) for value in (self.found, self.expected))
        return {"index": list(self.position), **dict(zip(keys, values, strict=True))}


class Difference(NamedTuple):
    error: float  # the relative L2 error
    worst: Element | None  # None if the arrays are equal
    not_finite: int = 0  # the number of elements that are NaN or infinite, and alike in both


def gaps(found: Array, expected: Array) -> Array:
    """Each element's distance. NaN and infinities are at 0 from their like, and infinitely far from all else."""
    with np.errstate(invalid="ignore", over="ignore"):
        distances = abs(np.subtract(found, expected, dtype=np.float64))
    if np.isfinite(distances).all():
        return distances
    alike = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(alike, 0, np.where(np.isnan(distances), np.inf, distances))


def difference(pieces: Iterable[tuple[Array, Array]], shape: Shape) -> Difference:
    """`pieces` are consecutive parts of the found and the expected array. Any error against all zeros counts as 1."""
    distance = size = largest = 0.0
    worst, offset, not_finite = None, 0, 0
    for pair in pieces:
        flat = [np.ravel(array) for array in pair]
        for start in range(0, flat[0].size, _PIECE):
            found, expected = (array[start : start + _PIECE].astype(np.float64) for array in flat)
            distances, finite = gaps(found, expected), np.isfinite(expected)
            if distances[at := int(distances.argmax())] > largest:
                largest, worst = distances[at], Element.at(offset + at, shape, found[at], expected[at])
            distance, size = math.hypot(distance, norm(distances)), math.hypot(size, norm(expected[finite]))
            not_finite += int(np.count_nonzero(distances[~finite] == 0))
            offset += found.size
    return Difference(
        distance / size if size else math.inf if math.isinf(distance) else float(distance > 0), worst, not_finite
    )


def norm(array: Array) -> float:
    """The L2 norm, even if the squares overflow or vanish."""
    if _SAFE < (squares := float(np.vdot(array, array))) < math.inf:
        return math.sqrt(squares)
    largest = float(np.max(abs(array), initial=0))
    return largest * math.sqrt(np.square(array / largest).sum()) if 0 < largest < math.inf else largest


def index_text(index: Iterable[int]) -> str:
    return f"[{', '.join(map(str, index))}]"


def values_text(*values: float | str) -> list[str]:
    """With six figures, or as many more as tell the values apart."""
    texts = ([f"{float(value):.{figures}g}" for value in values] for figures in (6, 9, 17))
    return next((each for each in texts if len(set(each)) > 1), [f"{float(value):g}" for value in values])

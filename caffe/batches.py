"""Splits arrays of any length into batches of a net's size, and concatenates the results."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from caffe_core import Array
from caffe_prototxt.errors import require

Arrays = dict[str, Array]


def common_length(arrays: Mapping[str, Array]) -> int:
    lengths = {name: len(array) for name, array in arrays.items()}
    require(any(lengths.values()), "give an array with at least one item for each input")
    require(len(set(lengths.values())) == 1, f"the arrays must have one length, but have {lengths}")
    return max(lengths.values())


def batches(arrays: Mapping[str, Array], size: int) -> Iterator[Arrays]:
    """The last batch is filled up with zeros."""
    for start in range(0, common_length(arrays), size):
        yield {name: padded(np.asarray(array[start : start + size]), size) for name, array in arrays.items()}


def padded(array: Array, size: int) -> Array:
    return array if len(array) == size else np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))


def concatenated(results: Sequence[Arrays], size: int, length: int) -> Arrays:
    """The rows that come from the last batch's padding are dropped. A scalar gives one value for each batch."""
    whole = {}
    for name, first in results[0].items():
        rows = np.concatenate([np.atleast_1d(result[name]) for result in results])
        whole[name] = rows[:length] if first.shape[:1] == (size,) else rows
    return whole

"""Inline functions with which kernels copy, zero, sum, prefetch and index arrays."""

from caffe_kernels.cpu.jit.language import inline, load, prefetch, reduce_add, splat, store
from caffe_kernels.cpu.jit.target import CACHE_LINE, LANES
from caffe_kernels.jobs import Floats


@inline
def copy_floats(source: Floats, target: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store(target + at, count - at, load(source + at, count - at))


@inline
def zero_floats(target: Floats, count: int) -> None:
    for at in range(count):
        target[at] = 0


@inline
def sum_floats(terms: Floats, count: int) -> float:
    sums = splat(0)
    for at in range(0, count, LANES):
        sums += load(terms + at, count - at)
    return reduce_add(sums)


@inline
def prefetch_floats(source: Floats, count: int) -> None:
    for at in range(0, count, CACHE_LINE):
        prefetch(source + at)


@inline
def safe_index(index: float, limit: int) -> int:
    """Converts an index that was read from a blob, and replaces one that is out of range by 0."""
    return int(index) if 0 < index < limit else 0

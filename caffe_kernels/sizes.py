"""Arithmetic on sizes."""

from caffe_core import Array


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def even_block(count: int, largest: int, unit: int) -> int:
    """The size, in whole units, that cuts `count` into the fewest nearly equal blocks of about `largest`."""
    return ceil_div(count, ceil_div(count, largest) * unit) * unit


def pixel_step(array: Array) -> int:
    """The row stride, in elements, of a matrix or a channels-last array, which may be part of a wider one."""
    return array.shape[-1] if array.flags.c_contiguous else array.strides[-2] // array.itemsize

"""Seeded random numbers. A seed gives the same ones on both devices and at both precisions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from caffe_core.device import Array
from caffe_core.math import caffe_copy
from caffe_prototxt.errors import require

_PAIRS_AT_ONCE = 1 << 14  # Gaussian numbers are drawn in chunks whose temporaries fit in the cache.
_generator = np.random.default_rng()


def set_random_seed(seed: int) -> None:
    require(seed >= 0, f"a seed cannot be negative, and {seed} is")
    _generator.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def random_state() -> Mapping[str, Any]:
    """The generator's state, as data that JSON can hold."""
    return _generator.bit_generator.state


def set_random_state(state: Mapping[str, Any]) -> None:
    _generator.bit_generator.state = state


def new_seed() -> int:
    return int(_generator.integers(1 << 63))


def new_generator() -> np.random.Generator:
    """A separate generator seeded from the main one, so that its numbers do not depend on when others draw."""
    return np.random.default_rng(new_seed())


def caffe_rng_uniform(low: float, high: float, out: Array) -> None:
    require(low <= high, f"the minimum, {low:g}, is above the maximum, {high:g}")
    _rescale(_generator.random(out.size, np.float32), high - low, low, out)


def caffe_rng_gaussian(mean: float, deviation: float, out: Array) -> None:
    require(deviation > 0, f"the standard deviation must be positive, not {deviation:g}")
    pairs = np.empty((-(-out.size // 2), 2), np.float32)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):  # Box and Muller's method is quicker than NumPy's own.
        some = pairs[start : start + _PAIRS_AT_ONCE]
        u1, u2 = _generator.random((2, len(some)), np.float32)
        radii, angles = np.sqrt(-2 * np.log(1 - u1)), 2 * np.pi * u2
        some[:, 0], some[:, 1] = radii * np.cos(angles), radii * np.sin(angles)
    _rescale(pairs.ravel()[: out.size], deviation, mean, out)


def caffe_rng_bernoulli(probability: float, out: Array) -> None:
    require(0 <= probability <= 1, f"a probability must be from 0 to 1, not {probability:g}")
    caffe_copy(_generator.random(out.size, np.float32) < probability, out)


def _rescale(draws: Array, scale: float, shift: float, out: Array) -> None:
    draws *= scale
    draws += shift
    caffe_copy(draws, out)


def random_bits(seed: Array, draw: Array, index: Array) -> Array:
    """32 random bits that depend on these three integers alone, so a device can draw them in any order.

    It takes integers or arrays of uint32. The CPU's Dropout kernel compiles this same function.
    """
    bits = index
    for key in (seed, draw):
        bits = bits ^ key
        bits = (bits ^ (bits >> 16)) * 0x7FEB352D & 0xFFFFFFFF
        bits = (bits ^ (bits >> 15)) * 0x846CA68B & 0xFFFFFFFF
        bits = bits ^ (bits >> 16)
    return bits

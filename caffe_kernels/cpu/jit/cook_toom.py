"""The matrices of Winograd's convolution on patches of six by six, by Cook and Toom's construction.

A patch d and a filter g give the outputs Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A, with 36 multiplications. Differentiating that by g
gives the filter's gradient from the same matrices.
"""

import numpy as np

from caffe_core import Array
from caffe_kernels.cpu.jit.language import Constexpr

SIDE = 6
POINTS = SIDE * SIDE  # the elements of a transformed patch, at each of which there is one matrix product
# The interpolation points, besides infinity. They give less than half the rounding error of the usual 0, ±1 and ±2.
_NODES = np.array([0, 0.6875, -0.6875, 1.5, -1.5])

FROM_PATCH, FROM_FILTER, TO_OUTPUTS, FROM_OUTPUTS, TO_FILTER = map(Constexpr, range(5))  # Bᵀ, G, Aᵀ, A and Gᵀ


def matrix(transform: int, taps: int) -> Array:
    """`taps` is the filter's side, and a tile of outputs has the side 7 − taps."""
    others = [np.delete(_NODES, index) for index in range(len(_NODES))]
    if transform == FROM_PATCH:
        return np.array([np.append(np.poly(roots)[::-1], 0)[:SIDE] for roots in [*others, _NODES]])
    if transform in (TO_OUTPUTS, FROM_OUTPUTS):
        values = _evaluation(SIDE + 1 - taps)
    else:
        divisors = [np.prod(point - rest) for point, rest in zip(_NODES, others, strict=True)]
        values = _evaluation(taps) / np.append(divisors, 1)[:, None]
    return values if transform in (FROM_FILTER, FROM_OUTPUTS) else values.T


def _evaluation(terms: int) -> Array:
    """The matrix that maps a polynomial's coefficients to its values at the interpolation points."""
    return np.vstack([np.vander(_NODES, terms, increasing=True), np.eye(terms)[-1]])

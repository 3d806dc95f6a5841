"""Reading BatchNorm's blobs as NVCaffe's versions store them.

0.14 with cuDNN   scale, shift, 0, mean, variance       Each has four axes, and eps is always 1e-4.
0.15              scale, shift, mean, variance, 0
0.16 and later    mean, variance, 0 or 1[, scale, shift]   As raw bytes, unless the solver says otherwise.

Its statistics are plain averages, where Caffe's and Intel's are sums that the third blob divides.
"""

from collections.abc import Sequence

import numpy as np

from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import require
from caffe_prototxt.schema import BatchNormParameter

MIN_EPS = 1e-5
_EPS_OF_0_14 = 1e-4


def is_nvcaffes(stored: Sequence[StoredBlob]) -> bool:
    """Whether NVCaffe wrote these blobs. In Caffe's files, the third blob is 0 only if the statistics are too."""
    if len(stored) not in (3, 5):
        return False
    has_no_weight = not stored[2].data.any() and (stored[0].data.any() or stored[1].data.any())
    return bool(stored[0].raw or has_no_weight or (len(stored) == 5 and _is_of_0_15(stored)))


def converted(stored: Sequence[StoredBlob], param: BatchNormParameter, eps: float) -> list[StoredBlob]:
    """In Caffe's order, with a variance that gives NVCaffe's results when `eps` is added to it."""
    their_eps = max(eps, MIN_EPS)
    if len(stored) == 5 and _is_of_0_15(stored):
        scale, shift, mean, variance, _ = stored
        affine = [scale, shift]
    elif len(stored) == 5 and _is_of_0_14(stored, param):
        scale, shift, _, mean, variance = stored
        affine, their_eps = [scale, shift], _EPS_OF_0_14
    else:
        mean, variance, _, *affine = stored
    variance = variance._replace(data=variance.data.astype(float) + (their_eps - eps))
    return [mean, variance, StoredBlob(np.ones(1), None, legacy=False), *affine]


def _is_of_0_15(stored: Sequence[StoredBlob]) -> bool:
    first, second, third, _, last = (blob.data for blob in stored)
    if stored[0].raw or last.size != 1:
        return False
    if third.size != 1:
        return True
    # With one channel all blobs have one size, and only the position of the 0 tells the versions apart.
    is_unclear = not (third.any() or last.any()) and (first.any() or second.any())
    require(not is_unclear, "its one channel's blobs fit the orders of several versions of NVCaffe")
    return not last.any() and third.item() not in (0, 1)


def _is_of_0_14(stored: Sequence[StoredBlob], param: BatchNormParameter) -> bool:
    """Later versions may also store four axes, so the order is told by which blob can be a variance (none below 0)."""
    channels = stored[0].data.size
    if stored[0].raw or stored[0].data.shape != (1, channels, 1, 1) or stored[2].data.shape != (1, 1, 1, 1):
        return False
    fits_later, fits_0_14 = (not (stored[index].data < 0).any() for index in (1, 4))
    is_ambiguous = fits_later and fits_0_14 and param.HasField("scale_bias")
    advice = "if they are from 0.14, give it 'scale_filler { value: 1 }' in place of scale_bias"
    require(not is_ambiguous, f"its blobs fit the orders of both NVCaffe 0.14 and 0.16; {advice}")
    return fits_0_14

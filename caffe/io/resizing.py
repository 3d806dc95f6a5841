"""pycaffe's resizing, which is scikit-image's for one or three channels and SciPy's `zoom` for any other number.

Both work on one axis at a time, where each new pixel is a weighted sum of a few old ones: its taps.
"""

import functools
from collections.abc import Sequence

import numpy as np

from caffe_core import Array

Taps = tuple[Array, Array]  # the indices and the weights, each (taps, new pixels)

_BLUR_RADIUS = 4  # in standard deviations, as in SciPy's gaussian_filter


def resize_image(im: Array, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """From (height, width, channels) to `new_dims`. The order is 0 for nearest, 1 for linear or 3 for cubic."""
    im = np.asarray(im, np.float32)
    is_picture = im.shape[-1] in (1, 3)
    if interp_order not in (0, 1) and not (interp_order == 3 and is_picture):
        raise ValueError(f"interp_order must be 0 or 1, or 3 for one or three channels, not {interp_order}")
    if im.ndim != 3 or min(*im.shape, *new_dims) < 1:
        raise ValueError(f"cannot resize an array of shape {im.shape} to {tuple(new_dims)}; it needs three axes")
    sizes = [(im.shape[axis], int(new_dims[axis])) for axis in (0, 1)]
    if not is_picture:
        return _resample(im, [_interpolation(np.linspace(0, old - 1, new), interp_order) for old, new in sizes])
    resized = _resample(im, [_smooth_interpolation(old, new, interp_order) for old, new in sizes])
    if interp_order == 3:  # Cubic interpolation overshoots, so clip it to the range of the blurred image.
        blurred = _resample(im, [_blurred(_interpolation(np.arange(old), 0), old / new) for old, new in sizes])
        resized = resized.clip(blurred.min(), blurred.max())
    return resized


@functools.lru_cache(64)
def _smooth_interpolation(size: int, new_size: int, order: int) -> Taps:
    factor = size / new_size
    return _blurred(_interpolation((np.arange(new_size) + 0.5) * factor - 0.5, order), factor)


def _interpolation(centres: Array, order: int) -> Taps:
    if order == 0:
        return np.floor(centres + 0.5).astype(int)[None], np.ones((1, len(centres)))
    indices = np.floor(centres).astype(int) + np.arange(order + 1)[:, None] - order // 2
    gap = abs(indices - centres)
    if order == 1:
        return indices, 1 - gap
    return indices, np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, ((2.5 - 0.5 * gap) * gap - 4) * gap + 2)


def _blurred(taps: Taps, factor: float) -> Taps:
    """Fold into the taps the Gaussian blur that prevents aliasing when an axis shrinks by `factor`."""
    (indices, weights), deviation = taps, (factor - 1) / 2
    radius = int(_BLUR_RADIUS * deviation + 0.5)
    if radius <= 0:
        return taps
    gaussian = np.exp(-0.5 * (np.arange(-radius, radius + 1) / deviation) ** 2)
    spread = np.zeros((len(weights) + 2 * radius, weights.shape[1]))
    for tap, weight in enumerate(weights):
        spread[tap : tap + len(gaussian)] += np.outer(gaussian / gaussian.sum(), weight)
    return indices[0] - radius + np.arange(len(spread))[:, None], spread


def _resample(image: Array, axes: Sequence[Taps]) -> Array:
    """Resample along the first axis, where whole rows make it fast, then swap the first two axes and repeat."""
    for indices, weights in axes:
        period = max(2 * len(image) - 2, 1)  # Beyond its edges the image is mirrored.
        inside = np.minimum(indices % period, -indices % period)
        mixed = np.zeros((indices.shape[1], *image.shape[1:]), np.float32)
        for rows, weight in zip(inside, weights.astype(np.float32), strict=True):
            term = image[rows]
            term *= weight[:, None, None]
            mixed += term
        image = np.ascontiguousarray(mixed.swapaxes(0, 1))
    return image

"""Checking a layer's backward against finite differences of its forward, along random directions."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, caffe_copy, caffe_set
from caffe_layers import Layer

_STEPS = (1e-6, 5e-7, 2e-7, 1e-7, 1e-7, 1e-7)  # A loss has one output, so a kink means trying again.
_KINK = 1e-4  # A second difference above this share of the typical first one is no smooth curve's.
_ROUNDING = 1e-13
PRIOR_DIFF = 0.25  # Backward must add to this in a parameter, and overwrite it in a bottom.


def gradient_errors(
    layer: Layer, bottom: Sequence[Blob], top: Sequence[Blob], propagate_down: Sequence[bool], rng: np.random.Generator
) -> dict[str, float]:
    """The relative error of each gradient of a float64 layer that has just run forward.

    `recompute` holds random draws still. Outputs that cross a kink get no weight in the comparison.
    """
    xp, graded = layer.xp, top[: layer.graded_tops]
    exact = [index for index in range(len(layer.blobs)) if layer.learns(index) and layer.diffs_are_gradients]
    targets = {f"bottom {index}": blob for index, blob in enumerate(bottom) if propagate_down[index]}
    targets |= {f"parameter {index}": blob for index, blob in enumerate(layer.blobs) if index in exact}
    if not targets:
        return {}

    def outputs() -> Array:
        layer.recompute(bottom, top)
        return xp.concatenate([layer.data(blob).ravel() for blob in graded])

    def moved(blob: Blob, shift: Array) -> Array:
        original = layer.data(blob).copy()
        layer.set_data(blob, original + shift)
        result = outputs()
        layer.set_data(blob, original)
        return result

    centre = outputs()
    for step in _STEPS:
        weights, directions, slopes = xp.asarray(rng.standard_normal(centre.size)), {}, {}
        for name, blob in targets.items():
            directions[name] = xp.asarray(rng.standard_normal(blob.shape))
            ahead, behind = moved(blob, step * directions[name]), moved(blob, -step * directions[name])
            slopes[name] = (ahead - behind) / (2 * step)
            typical = step * _norm(slopes[name]) / math.sqrt(centre.size)
            weights[abs(ahead - 2 * centre + behind) > _KINK * typical + _ROUNDING * abs(centre)] = 0
        if 2 * int((weights != 0).sum()) >= centre.size:
            break
    else:
        return dict.fromkeys(targets, math.inf)  # With most outputs left out, a pass would mean nothing.

    layer.recompute(bottom, top)
    ends = np.cumsum([blob.count for blob in graded]).tolist()
    for blob, end in zip(graded, ends, strict=True):
        caffe_copy(weights[end - blob.count : end], layer.mutable_diff(blob))
    for blob in targets.values():
        caffe_set(PRIOR_DIFF, layer.mutable_diff(blob))
    layer.backward(top, propagate_down, bottom)

    errors = {}
    for name, blob in targets.items():
        gradient = layer.diff(blob) - (PRIOR_DIFF if blob in layer.blobs else 0)
        claimed, measured = gradient * directions[name], weights * slopes[name]
        errors[name] = abs(float(claimed.sum() - measured.sum())) / (max(_norm(claimed), _norm(measured)) or 1)
    return errors


def _norm(array: Array) -> float:
    return math.sqrt(float((array * array).sum()))

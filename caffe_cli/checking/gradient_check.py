"""Checking a layer's backward against finite differences of its forward, along random directions."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, caffe_copy, caffe_set
from caffe_layers import Layer

_STEPS = (1e-6, 5e-7, 2e-7, 1e-7, 1e-7, 1e-7)  # The later steps are retries, for when most outputs cross a kink.
_KINK = 1e-4  # A second difference above this fraction of the typical first difference marks a kink, as in ReLU.
_ROUNDING = 1e-13  # float64's relative rounding error, with room to spare
PRIOR_DIFF = 0.25  # Diffs start at this value, to check that backward adds to a parameter's and overwrites a bottom's.


def gradient_errors(
    layer: Layer, bottom: Sequence[Blob], top: Sequence[Blob], propagate_down: Sequence[bool], rng: np.random.Generator
) -> dict[str, float]:
    """The relative error of each gradient of a float64 layer that has just run forward.

    `layer.recompute` repeats forward with the same random draws. Outputs that cross a kink are left out.
    """
    top = [Blob(blob.shape, blob.dtype) for blob in top]  # A net's own tops may share the bottom's memory.
    xp, differentiable = layer.xp, top[: layer.graded_tops]
    targets = {f"bottom {index}": blob for index, blob in enumerate(bottom) if propagate_down[index]}
    if layer.diffs_are_gradients:
        targets |= {f"parameter {index}": blob for index, blob in enumerate(layer.blobs) if layer.learns(index)}
    if not targets:
        return {}

    def outputs() -> Array:
        layer.recompute(bottom, top)
        return xp.concatenate([layer.data(blob).ravel() for blob in differentiable])

    def perturbed(blob: Blob, shift: Array) -> Array:
        original = layer.data(blob).copy()
        layer.set_data(blob, original + shift)
        result = outputs()
        layer.set_data(blob, original)
        return result

    centre = outputs()
    for step in _STEPS:
        weights = xp.asarray(rng.standard_normal(centre.size))  # They will be the tops' diffs.
        directions, slopes = {}, {}
        for name, blob in targets.items():
            directions[name] = xp.asarray(rng.standard_normal(blob.shape))
            plus, minus = perturbed(blob, step * directions[name]), perturbed(blob, -step * directions[name])
            slopes[name] = (plus - minus) / (2 * step)
            typical = step * _norm(slopes[name]) / math.sqrt(centre.size)
            weights[abs(plus - 2 * centre + minus) > _KINK * typical + _ROUNDING * abs(centre)] = 0
        if 2 * int((weights != 0).sum()) >= centre.size:
            break
    else:
        return dict.fromkeys(targets, math.inf)  # With most outputs left out, passing would mean nothing.

    layer.recompute(bottom, top)
    ends = np.cumsum([blob.count for blob in differentiable]).tolist()
    for blob, end in zip(differentiable, ends, strict=True):
        caffe_copy(weights[end - blob.count : end], layer.mutable_diff(blob))
    for blob in targets.values():
        caffe_set(PRIOR_DIFF, layer.mutable_diff(blob))
    layer.backward(top, propagate_down, bottom)

    errors = {}
    for name, blob in targets.items():
        gradient = layer.diff(blob) - (PRIOR_DIFF if blob in layer.blobs else 0)
        analytic, numeric = gradient * directions[name], weights * slopes[name]
        errors[name] = abs(float(analytic.sum() - numeric.sum())) / (max(_norm(analytic), _norm(numeric)) or 1)
    return errors


def _norm(array: Array) -> float:
    return math.sqrt(float((array * array).sum()))

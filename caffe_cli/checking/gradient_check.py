"""Checking a layer's backward against finite differences of its forward, along random directions."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from caffe_cli.checking import Check
from caffe_cli.checking.locating import worst_element
from caffe_cli.checking.real_gradients import Point, RealGradients
from caffe_cli.inputs.differences import norm
from caffe_core import Array, Blob
from caffe_layers import Layer

_STEPS = (1e-6, 5e-7, 2e-7, 1e-7, 1e-7, 1e-7)  # The later steps are retries, for when most outputs cross a kink.
_KINK = 1e-4  # A second difference above this fraction of the typical first difference marks a kink, as in ReLU.
_ROUNDING = 1e-13  # float64's relative rounding error, with room to spare
# As in Caffe, forward clips the logarithm of a tiny probability but backward does not, so scores must not be far apart.
_CLIPPING_LOSSES, _WIDEST_SCORES = ("SoftmaxWithLoss", "InfogainLoss"), 30
PRIOR_DIFF = 0.25  # Diffs start at this value, to check that backward adds to a parameter's and overwrites a bottom's.


def gradient_checks(
    layer: Layer,
    bottom: Sequence[Blob],
    top: Sequence[Blob],
    propagate_down: Sequence[bool],
    rng: np.random.Generator,
    real: bool,
) -> list[Check]:
    """Check each gradient of a float64 layer that has just run forward, on random values or on `real` ones.

    `layer.recompute` repeats forward with the same random draws. Outputs that cross a kink are left out.
    """
    top = [Blob(blob.shape, blob.dtype) for blob in top]  # A net's own tops may share the bottom's memory.
    differentiable, tolerance = top[: layer.graded_tops], layer.gradient_tolerance
    targets = {f"bottom {index}": blob for index, blob in enumerate(bottom) if propagate_down[index]}
    if layer.diffs_are_gradients:
        targets |= {f"parameter {index}": blob for index, blob in enumerate(layer.blobs) if layer.learns(index)}
    if not targets or not any(blob.count for blob in differentiable):
        return []

    def forward(point: Point) -> Array:
        for blob, values in point.items():
            blob.data[...] = values
        layer.recompute(bottom, top)
        return np.concatenate([blob.cpu_data().ravel() for blob in differentiable])

    def backward(point: Point, weights: Array) -> Point:
        forward(point)
        ends = np.cumsum([blob.count for blob in differentiable])
        for blob, share in zip(differentiable, np.split(weights, ends), strict=False):
            blob.diff[...] = share.reshape(blob.shape)
        for blob in point:
            blob.diff[...] = PRIOR_DIFF
        layer.backward(top, propagate_down, bottom)
        return {blob: blob.cpu_diff() - (PRIOR_DIFF if blob in layer.blobs else 0) for blob in point}

    if real:
        if layer.type in _CLIPPING_LOSSES and (span := np.ptp(bottom[0].cpu_data())) > _WIDEST_SCORES:
            bottom[0].data[...] *= _WIDEST_SCORES / span
        return list(RealGradients(forward, backward, targets, tolerance, rng).checks())

    origin = {blob: blob.cpu_data().copy() for blob in targets.values()}

    def either_side(blob: Blob, shift: Array) -> tuple[Array, Array]:
        sides = forward({blob: origin[blob] + shift}), forward({blob: origin[blob] - shift})
        blob.data[...] = origin[blob]
        return sides

    centre = forward({})
    for step in _STEPS:
        weights = rng.standard_normal(centre.size)  # They will be the tops' diffs.
        directions, slopes = {}, {}
        for name, blob in targets.items():
            directions[name] = rng.standard_normal(blob.shape)
            plus, minus = either_side(blob, step * directions[name])
            slopes[name] = (plus - minus) / (2 * step)
            typical = step * norm(slopes[name]) / math.sqrt(centre.size)
            weights[abs(plus - 2 * centre + minus) > _KINK * typical + _ROUNDING * abs(centre)] = 0
        if 2 * np.count_nonzero(weights) >= centre.size:
            break
    else:  # With most outputs left out, passing would mean nothing.
        return [Check(name, math.inf, tolerance) for name in targets]

    def slope_along(blob: Blob, direction: Array) -> float:
        return float(weights @ np.subtract(*either_side(blob, step * direction))) / (2 * step)

    gradients, checks = backward(origin, weights), []
    for name, blob in targets.items():
        analytic, numeric = gradients[blob] * directions[name], weights * slopes[name]
        error = abs(float(analytic.sum() - numeric.sum())) / (max(norm(analytic), norm(numeric)) or 1)
        at = (
            None if error <= tolerance else worst_element(gradients[blob], directions[name], partial(slope_along, blob))
        )
        checks.append(Check(name, error, tolerance, worst=at))
    return checks

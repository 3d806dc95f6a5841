"""Central differences, with error bars, of a function that may have kinks and may round to fewer bits inside."""

from collections.abc import Callable

import numpy as np

from caffe_core import Array

Line = Callable[[float], Array]  # the outputs after a step along some direction; NaN if the layer refuses the step

DOUBLE, SINGLE, HALF = (float(np.finfo(kind).eps) for kind in (np.float64, np.float32, np.float16))
_STEPS = {DOUBLE: np.geomspace(1e-4, 1e-7, 5), SINGLE: np.geomspace(0.1, 3e-4, 6), HALF: np.geomspace(0.4, 0.0125, 6)}
WIDEST_LIMIT = 0.25  # Passing under a wider tolerance would mean nothing.
TOO_ROUGH = "forward is too coarsely rounded or not smooth enough"


def machine_epsilon(line: Line) -> float:
    """The epsilon of the type that the function rounds to inside, found where smaller steps give worse slopes."""
    centre = line(0)
    for kind, epsilon, coarse, finer_format in ((np.float16, HALF, 1e-2, SINGLE), (np.float32, SINGLE, 1e-4, DOUBLE)):
        fine = epsilon / 10
        near, middle, far = ((line(step) - line(-step)) / (2 * step) for step in (fine, coarse, 4 * coarse))
        expected_gap = np.maximum(3 * abs(far - middle), 0.01 * abs(middle)) + 2 * finer_format * abs(centre) / fine
        if (centre == centre.astype(kind)).all() or 4 * np.sum(abs(near - middle) > expected_gap) > np.sum(
            abs(middle) > 0
        ):
            return epsilon
    return DOUBLE


def slopes(line: Line, epsilon: float, input_size: float, output_size: float, enough: float = 0) -> tuple[Array, Array]:
    """Each output's slope and a bound on its error, from the step size that gives that output the lowest bound.

    The bound has two parts: how much the differences changed since the previous step size, and the rounding error.
    No smaller steps are tried once all bounds are below `enough` times the slopes' root mean square.
    """
    centre, steps = line(0), _STEPS[epsilon]
    best, least = np.zeros(centre.shape), np.full(centre.shape, np.inf)
    last = None
    for step in steps:
        plus, minus = line(step), line(-step)
        slope, curvature = (plus - minus) / (2 * step), (plus - 2 * centre + minus) / step**2
        if last:
            bound = abs(slope - last[0]) + step * abs(curvature - last[1])
            bound += epsilon * (abs(centre) + output_size + input_size * abs(slope)) / (2 * step)
            better = bound < least
            best, least = np.where(better, slope, best), np.where(better, bound, least)
            if enough and least.max() < enough * np.sqrt(np.mean(best**2)):
                break
        last = slope, curvature
    return best, least


def reliability(bounds: Array) -> Array:
    """Weights from 0 to 1 that cap each error bound at three times the median bound. Hopeless outputs get 0."""
    weights = np.minimum(np.nan_to_num(3 * np.quantile(bounds, 0.5, method="lower") / bounds, nan=1), 1)
    return np.where(np.isfinite(bounds) & (weights > 1e-3), weights, 0)

"""Backward against finite differences on real values, which are of any size and lie on ties and kinks."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from caffe_cli.checking import Check
from caffe_cli.checking.locating import worst_element
from caffe_cli.checking.python_layers.differences import (
    DOUBLE,
    HALF,
    SINGLE,
    TOO_ROUGH,
    WIDEST_LIMIT,
    Line,
    machine_epsilon,
    slopes,
)
from caffe_cli.inputs.differences import index_text, norm
from caffe_core import Array, Blob

Point = Mapping[Blob, Array]  # values for the blobs that have gradients

_JITTER = 0.03  # Values move by up to this fraction to leave ties and kinks, which is more than the finest steps.
_SMALL_STEP, _LARGE_STEP = 1e-4, 0.4
_SAFETY = {DOUBLE: 4, SINGLE: 3, HALF: 1.5}  # factors on the error bounds, which are themselves estimates


@dataclass
class RealGradients:
    """Each gradient is checked at two points.

    At the values themselves, equal values move together and zeros stay, so that any choice among ties is right, but
    counting one twice is not. At a point nearby there are no ties or zeros, and every element moves by itself.
    """

    forward: Callable[[Point], Array]  # all the outputs, flat; NaN if the layer refuses the point
    backward: Callable[[Point, Array], Point]  # the gradients, given the outputs' diffs
    targets: Mapping[str, Blob]
    tolerance: float
    rng: np.random.Generator
    epsilon: float | None = DOUBLE  # of the type that forward rounds to, if that is known
    diffs: Callable[[Array], Array] | None = None  # the outputs' diffs given their reliability, if not just random

    def checks(self) -> Iterator[Check]:
        exact = {blob: blob.cpu_data().astype(np.float64) for blob in self.targets.values()}
        nearby = {blob: self._jittered(values) for blob, values in exact.items()}
        at_exact, at_nearby = self.forward(exact), self.forward(nearby)
        if not (finite := np.isfinite(at_exact)).all():
            cause = f"forward gives {at_exact[finite.argmin()]} for {np.count_nonzero(~finite):,} of its outputs"
            yield Check("forward", math.inf, self.tolerance, cause)
            return
        if self.epsilon is None:
            self.epsilon = max(
                machine_epsilon(self._line(nearby, blob, self._direction(nearby[blob]))) for blob in exact
            )
        for name, blob in self.targets.items():
            near = self._check(name, nearby, at_nearby, blob, None)
            if not near.passed and self._is_piecewise_constant(nearby, at_nearby, blob):
                yield Check(name, 0, self.tolerance)
                continue
            if not near.passed and not near.obstacle:
                yield near
                return
            groups = np.unique(exact[blob], return_inverse=True)[1].reshape(blob.shape)
            own = self._check(name, exact, at_exact, blob, groups)
            yield from [check for check in (near, own) if not check.obstacle] or [own]

    def _is_piecewise_constant(self, point: Point, outputs: Array, blob: Blob) -> bool:
        """Whether backward gives zeros, and most outputs that a large step changes ignore a small one, as in Floor."""
        line = self._line(point, blob, self._direction(point[blob]))
        small, large = (np.count_nonzero(line(step) != outputs) for step in (_SMALL_STEP, _LARGE_STEP))
        return bool(2 * small <= large) and not self.backward(point, self._signs(outputs))[blob].any()

    def _jittered(self, values: Array) -> Array:
        """Values shrink, and zeros become negative only if others are, so that they stay in the layer's domain."""
        shares = _JITTER * self.rng.uniform(0.3, 1, values.shape)
        signs = self._signs(values) if (values < 0).any() else 1
        return np.where(values, values * (1 - shares), signs * shares * (typical(values) or 1))

    def _signs(self, like: Array) -> Array:
        draws = self.rng.uniform(-0.5, 0.5, like.shape)
        return draws + np.copysign(0.5, draws)

    def _direction(self, values: Array, groups: Array | None = None) -> Array:
        """Values move in proportion to their size."""
        signs = self._signs(values)
        return np.where(np.isfinite(values), values, 0) * (signs if groups is None else signs.ravel()[groups])

    def _line(self, point: Point, blob: Blob, direction: Array) -> Line:
        return lambda step: self.forward({**point, blob: point[blob] + step * direction})

    def _check(self, name: str, point: Point, outputs: Array, blob: Blob, groups: Array | None) -> Check:
        epsilon, size = self.epsilon or DOUBLE, typical(outputs)

        def slopes_along(direction: Array) -> tuple[Array, Array]:
            line = self._line(point, blob, direction)
            return slopes(lambda step: line(step) if step else outputs, epsilon, 1, size, self.tolerance / 100)

        found, bounds = slopes_along(direction := self._direction(point[blob], groups))
        reliable = self._reliability(found, bounds)
        weights = self.diffs(reliable) if self.diffs else reliable * self._signs(outputs)
        gradient = self.backward(point, weights)[blob]
        if not reliable.any():
            return Check(name, math.inf, self.tolerance, TOO_ROUGH)
        analytic, numeric, used = gradient * direction, weights * found, weights != 0
        # A saturated layer's slopes are too small to measure, and so are judged against the size of its outputs.
        floor = math.sqrt(epsilon) * norm(weights[used] * (abs(outputs[used]) + size))
        scale = max(norm(numeric), norm(analytic), floor) or 1
        limit = self.tolerance + _SAFETY[epsilon] * norm(weights[used] * bounds[used]) / scale
        check = Check(name, abs(float(analytic.sum() - numeric.sum())) / scale, limit)
        if check.passed:
            return replace(check, obstacle=TOO_ROUGH) if limit > WIDEST_LIMIT else check
        element = worst_element(gradient, direction, lambda along: float(weights @ slopes_along(along)[0]), groups)
        tied = 1 if groups is None else np.count_nonzero(groups == groups[element.position])
        if tied > 1 and math.isfinite(element.found):
            name += f", summed over the {tied:,} elements that equal {index_text(element.position)},"
        return replace(check, part=name, worst=element)

    def _reliability(self, found: Array, bounds: Array) -> Array:
        """Weights from 0 to 1 that cap each output's error bound. Outputs that stay constant do not set the cap."""
        known = np.isfinite(bounds)
        moving = known & (found != 0)
        if not moving.any():
            return known.astype(float)
        cap = max(3 * np.quantile(bounds[moving], 0.25, method="lower"), self.tolerance / 30 * typical(found))
        weights = cap / np.maximum(bounds, cap)
        return np.where(weights > 1e-3, weights, 0)


def typical(values: Array) -> float:
    """The root mean square of the finite values that are not zero."""
    values = values[np.isfinite(values) & (values != 0)]
    return norm(values.astype(np.float64)) / math.sqrt(values.size or 1)

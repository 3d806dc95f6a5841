"""A Python layer's backward against finite differences, on each range of values that the layer accepts."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from caffe_cli.checking import Check, worst
from caffe_cli.checking.gradient_check import PRIOR_DIFF
from caffe_cli.checking.locating import worst_element
from caffe_cli.checking.python_layers.differences import (
    SINGLE,
    TOO_ROUGH,
    WIDEST_LIMIT,
    Line,
    machine_epsilon,
    reliability,
    slopes,
)
from caffe_cli.checking.python_layers.harness import Harness, Range
from caffe_cli.checking.real_gradients import Point, RealGradients, typical
from caffe_cli.checking.subjects import Subject
from caffe_cli.inputs.differences import Element
from caffe_cli.reports.wording import range_text
from caffe_core import Array, Blob
from caffe_prototxt.errors import CaffeError

# Ranges of input values. From each row, the first that the layer accepts is checked. The first row gives the main
# range, of which the layer must accept one; the others try very large and very small values.
_RANGES: list[list[Range]] = [
    [(-3, 3), (0, 3), (-1, 1), (0, 1), (-3, 0), (1, 4)],
    *([(-size, size), (0, size), (-size, 0)] for size in (10, 30, 1000, 0.1, 0.001)),
]
_PROBABILITIES: list[list[Range]] = [[(0, 1)], [(0, 0.1)], [(0, 0.001)]]
_FEW_OUTPUTS, _DIRECTIONS = 32, 8  # A layer with fewer outputs, such as a loss, is checked along this many directions.
_COARSEST_INPUTS = 0.05  # If rounding moves the inputs by more than this, it swallows the finite differences' steps.
_SMALL_STEP = 1e-4
_SAFETY = 1.5  # a factor on the error bounds, which are themselves estimates
_CLIPPED_POLE = 100  # An error this large suggests that forward clips its input, as log(max(x, eps)) does.


class GradientCheck:
    """After `run`, `ranges` lists the input ranges checked, and `propagate_down` the bottoms that get gradients."""

    def __init__(self, harness: Harness, subject: Subject) -> None:
        self.harness, self.subject, self.spec = harness, subject, subject.spec
        self.ranges: list[Range] = []
        self.propagate_down = list(self.spec.propagate_down) or [True] * len(harness.bottom)
        self.labels = set(range(1, len(harness.bottom)))

    def run(self) -> Check | None:
        if self.subject.values is not None:
            return self._check_real(self.subject.values)
        if self.subject.takes_probabilities:
            return self._check_ranges(_PROBABILITIES)
        check = self._check_ranges(_RANGES)
        if check and _CLIPPED_POLE < check.error < math.inf and len(self.ranges) == 1:
            with contextlib.suppress(CaffeError):
                return self._check_ranges(_PROBABILITIES)
        return check

    def _check_real(self, values: Sequence[Array]) -> Check | None:
        harness = self.harness
        outputs = harness.load(values, self.subject.params)
        self._find_labels()
        checks = list(self._missing_gradients())
        if not (targets := self._targets()) or not outputs.size:
            return worst(checks)
        if unrepeatable := self._unrepeatable(outputs):
            return unrepeatable

        def backward(point: Point, weights: Array) -> Point:
            harness.backward(weights, self.propagate_down, point)
            return {blob: blob.cpu_diff() - PRIOR_DIFF * (blob in harness.layer.blobs) for blob in point}

        # Layers often add 1e-5 to a denominator and ignore it in backward, which matters more for small values.
        size = min(max(typical(values[0]), 0.01), 1) if values else 1
        tolerance = 5 * harness.layer.gradient_tolerance / size
        real = RealGradients(harness.outputs_at, backward, targets, tolerance, harness.rng, None, self._weights)
        return worst([*checks, *real.checks()])

    def _unrepeatable(self, outputs: Array) -> Check | None:
        if all(np.array_equal(self.harness.forward(), outputs, equal_nan=True) for _ in range(3)):
            return None
        cause = "forward gives other outputs each time, even with its attributes and random generators restored"
        return Check("forward", math.inf, self.harness.layer.gradient_tolerance, cause)

    def _check_ranges(self, rows: Sequence[Sequence[Range]]) -> Check | None:
        self._find_main_range(rows[0])
        self._find_labels()
        outputs = self._find_main_range(rows[0])
        self.ranges = []
        if not (targets := self._targets()) or not outputs.size:
            return worst(self._missing_gradients())
        if unrepeatable := self._unrepeatable(outputs):
            return unrepeatable
        checks = list(self._missing_gradients())
        self.output_size = float(np.median(abs(outputs[outputs != 0]))) if outputs.any() else 0
        self.epsilon = max(machine_epsilon(self._line(blob, self._directions(blob))) for blob in targets.values())
        checks += self._compare_all(targets, self.main_range)
        self.ranges.append(self.main_range)
        for row in rows[1:]:
            if all(check.passed for check in checks):
                checks += self._at_extreme(row, targets)
        return worst(checks)

    def _at_extreme(self, row: Sequence[Range], targets: dict[str, Blob]) -> list[Check]:
        """No checks if the layer refuses these values, or rounds too much for them."""
        if not (values := self._first_accepted(row)) or self.epsilon * _size(values) > _COARSEST_INPUTS:
            return []
        checks = list(self._compare_all(targets, values))
        overflows = _size(values) > 100 and any(math.isnan(check.error) for check in checks)  # as exp(x) does
        if overflows or not (made := [check for check in checks if not check.obstacle]):
            return []
        self.ranges.append(values)
        return made

    def _find_main_range(self, row: Sequence[Range]) -> Array:
        """Choose the main range, with integer labels if the layer accepts them, and return the outputs on it."""
        self.integers = self.labels
        if not (main_range := self._first_accepted(row)):
            self.integers = set()
            main_range = self._first_accepted(row)
        self.main_range = main_range or row[0]  # If none was accepted, `prepare` raises the layer's error.
        return self.harness.prepare(self.main_range, self.integers)

    def _first_accepted(self, row: Sequence[Range]) -> Range | None:
        for values in row:
            with contextlib.suppress(CaffeError):
                self.harness.prepare(values, self.integers)
                return values
        return None

    def _find_labels(self) -> None:
        """A bottom after the first holds labels if backward refuses it a gradient, or leaves it none."""
        harness, asked = self.harness, list(self.propagate_down)
        if not any(asked):  # A layer that needs no gradients may have no backward.
            return
        for index in sorted(self.labels, reverse=True):
            with contextlib.suppress(CaffeError):
                harness.backward(self._weights(), asked)
                break
            asked[index] = False
        if self.labels:
            harness.backward(self._weights(), asked)
        self.labels = {index for index in self.labels if not (asked[index] and harness.bottom[index].cpu_diff().any())}
        self.propagate_down = [each and index not in self.labels for index, each in enumerate(asked)]

    def _missing_gradients(self) -> Iterator[Check]:
        """Fail bottoms that change the outputs but get no gradient. A loss may omit those that the net does not use."""
        is_loss = any(self.spec.loss_weight) or self.harness.count == 1
        for index in self.labels:
            asked = self.spec.propagate_down[index] if self.spec.propagate_down else True
            if asked and (index in self.subject.needs_diff or not is_loss):
                near, far = (self.harness.perturbed(self.harness.bottom[index], shift) for shift in (0.1, 0.2))
                if (abs(near - far) > 0).any():
                    part, tolerance = f"the missing gradient of bottom {index}", self.harness.layer.gradient_tolerance
                    yield Check(part, 1, tolerance, worst=self._steepest(self.harness.bottom[index]))

    def _steepest(self, blob: Blob) -> Element:
        """The element whose gradient is furthest from zero."""
        weights = self._weights()

        def slope_along(moved: Array) -> float:
            return float(weights @ slopes(self._line(blob, [moved]), SINGLE, 1, 0)[0][0])

        return worst_element(np.zeros(blob.shape), self._signs(blob.shape), slope_along)

    def _targets(self) -> dict[str, Blob]:
        """Parameters that are frozen, or that forward itself updates, have no gradient."""
        harness, frozen = self.harness, {index for index, param in enumerate(self.spec.param) if not param.lr_mult}
        targets = {f"bottom {index}": blob for index, blob in enumerate(harness.bottom) if self.propagate_down[index]}
        frozen |= harness.updated_params()
        return targets | {f"parameter {i}": blob for i, blob in enumerate(harness.layer.blobs) if i not in frozen}

    def _weights(self, scale: Array = 1) -> Array:
        """The tops' diffs: a loss has its weight, as in the net, and the others are random."""
        counts, given = [blob.count for blob in self.harness.top], self.spec.loss_weight
        losses = np.repeat(given or [0] * len(counts), counts)
        return np.where(losses, losses, scale * self._signs(losses.shape))

    def _signs(self, shape: Sequence[int]) -> Array:
        return self.harness.rng.uniform(0.5, 1, shape) * self.harness.rng.choice([-1, 1], shape)

    def _directions(self, blob: Blob) -> list[Array]:
        """Small values move in proportion, so that they keep their sign."""
        scale = np.minimum(abs(blob.cpu_data()), 1)
        return [scale * self._signs(blob.shape) for _ in range(_DIRECTIONS if self.harness.count < _FEW_OUTPUTS else 2)]

    def _line(self, blob: Blob, directions: Sequence[Array]) -> Line:
        return lambda step: np.array([self.harness.perturbed(blob, step * direction) for direction in directions])

    def _compare_all(self, targets: dict[str, Blob], values: Range) -> Iterator[Check]:
        for draw in range(self.harness.draws):
            if not draw or self._first_accepted([values]):
                yield from (self._compare(name, blob, values) for name, blob in targets.items())

    def _compare(self, name: str, blob: Blob, values: Range) -> Check:
        """Compare one blob's gradient with finite differences. The tolerance grows by their own uncertainty."""
        harness, size = self.harness, _size(values)
        directions, prior = self._directions(blob), PRIOR_DIFF if blob in harness.layer.blobs else 0
        found, bounds = slopes(line := self._line(blob, directions), self.epsilon, max(size, 1), self.output_size)
        terms, tries = [], []
        for direction, slope, bound, reliable in zip(directions, found, bounds, reliability(bounds), strict=True):
            weights = self._weights(reliable)
            harness.backward(weights, self.propagate_down)
            analytic, numeric = (blob.cpu_diff() - prior) * direction, weights * slope
            slack = _norm(np.where(weights, weights * bound, 0))
            tries.append((direction, weights))
            terms.append((analytic.sum() - numeric.sum(), slack, _norm(numeric), _norm(analytic)))
        columns = np.array(terms).T
        shares = reliability(columns[1])  # A loss has only one output to weight, so weight the directions too.
        gap, slack, numeric, analytic = (_norm(np.where(shares, shares * column, 0)) for column in columns)
        # Layers often add 1e-5 to a denominator and ignore it in backward, which matters more for small values.
        tolerance = harness.layer.gradient_tolerance / min(size, 1)
        part = f"{name} on {range_text(values)}"
        if not analytic and numeric <= slack and not np.median(abs(line(_SMALL_STEP) - line(0))):
            return Check(part, 0, tolerance)  # The output is piecewise constant, as an accuracy is.
        scale = numeric if numeric > slack else max(numeric, min(analytic, self.output_size or analytic))
        limit = tolerance + (_SAFETY * slack / scale if scale else 0)
        error = gap / (scale or 1)
        too_rough = error <= limit and (limit > WIDEST_LIMIT or not (shares.any() and np.isfinite(bounds).any()))
        check = Check(part, error, limit, TOO_ROUGH if too_rough else None)
        if error <= limit:
            return check
        direction, weights = tries[int(np.argmax(abs(shares * columns[0])))]
        harness.backward(weights, self.propagate_down)

        def slope_along(moved: Array) -> float:
            found = slopes(self._line(blob, [moved]), self.epsilon, max(size, 1), self.output_size)[0]
            return float(weights @ found[0])

        return dataclasses.replace(check, worst=worst_element(blob.cpu_diff() - prior, direction, slope_along))


def _size(values: Range) -> float:
    return max(map(abs, values))


def _norm(array: Array) -> float:
    return float(np.linalg.norm(np.ravel(array)))

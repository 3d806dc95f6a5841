"""A Python layer's backward against finite differences, on each range of values that the layer accepts."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from caffe_cli.checking.check import Check, worst
from caffe_cli.checking.gradient_check import PRIOR_DIFF
from caffe_cli.checking.python_layers.differences import Line, machine_epsilon, slopes, trust
from caffe_cli.checking.python_layers.trial import Range, Trial
from caffe_cli.checking.subject import Subject
from caffe_cli.reports.wording import range_text
from caffe_core import Array, Blob
from caffe_prototxt.errors import CaffeError

# From each row, the first range that the layer accepts is checked. It must accept one of the first row's.
_RANGES: list[list[Range]] = [
    [(-3, 3), (0, 3), (-1, 1), (0, 1), (-3, 0), (1, 4)],
    *([(-size, size), (0, size), (-size, 0)] for size in (10, 30, 1000, 0.1, 0.001)),
]
_PROBABILITIES: list[list[Range]] = [[(0, 1)], [(0, 0.1)], [(0, 0.001)]]
_FEW_OUTPUTS = 32  # Fewer, as a loss has, are measured along several directions.
_DIRECTIONS = 8
_WIDEST_LIMIT = 0.25  # Passing under a wider one would mean nothing.
_COARSEST_INPUTS = 0.05  # Values that are rounded by more swallow the steps.
_SMALL_STEP = 1e-4
_SAFETY = 1.5  # The error bounds are themselves estimates.
_CLIPPED_POLE = 100  # Only a pole's slope, taken where forward clips to avoid it, is off by so many times.


class GradientCheck:
    """After `run`, `ranges` are those that were checked, and `graded` says which bottoms get a gradient."""

    def __init__(self, trial: Trial, subject: Subject) -> None:
        self.trial, self.subject, self.spec = trial, subject, subject.spec
        self.ranges: list[Range] = []
        self.graded = list(self.spec.propagate_down) or [True] * len(trial.bottom)
        self.labels = set(range(1, len(trial.bottom)))

    def run(self) -> Check | None:
        if self.subject.takes_probabilities:
            return self._on(_PROBABILITIES)
        check = self._on(_RANGES)
        if check and _CLIPPED_POLE < check.error < math.inf and len(self.ranges) == 1:
            with contextlib.suppress(CaffeError):
                return self._on(_PROBABILITIES)
        return check

    def _on(self, rows: Sequence[Sequence[Range]]) -> Check | None:
        self._find_usual(rows[0])
        self._find_labels()
        outputs, self.ranges = self._find_usual(rows[0]), []
        if not (targets := self._targets()) or not outputs.size:
            return worst(self._missing_gradients())
        if not all(np.array_equal(self.trial.forward(), outputs) for _ in range(3)):
            cause = "forward gives other outputs each time, even with its attributes and random generators restored"
            return Check("forward", math.inf, self.trial.layer.gradient_tolerance, cause)
        checks = list(self._missing_gradients())
        self.output_size = float(np.median(abs(outputs[outputs != 0]))) if outputs.any() else 0
        self.epsilon = max(machine_epsilon(self._line(blob, self._directions(blob))) for blob in targets.values())
        checks += self._compare_all(targets, self.usual)
        self.ranges.append(self.usual)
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

    def _find_usual(self, row: Sequence[Range]) -> Array:
        """Choose the usual range, with integers for labels if the layer takes those, and give its outputs."""
        self.integers = self.labels
        if not (usual := self._first_accepted(row)):
            self.integers = set()
            usual = self._first_accepted(row)
        self.usual = usual or row[0]  # whose error is then raised
        return self.trial.prepare(self.usual, self.integers)

    def _first_accepted(self, row: Sequence[Range]) -> Range | None:
        for values in row:
            with contextlib.suppress(CaffeError):
                self.trial.prepare(values, self.integers)
                return values
        return None

    def _find_labels(self) -> None:
        """A bottom after the first holds labels if backward refuses it a gradient, or leaves it none."""
        trial, asked = self.trial, list(self.graded)
        for index in sorted(self.labels, reverse=True):
            with contextlib.suppress(CaffeError):
                trial.backward(self._weights(), asked)
                break
            asked[index] = False
        if self.labels:
            trial.backward(self._weights(), asked)
        self.labels = {index for index in self.labels if not (asked[index] and trial.bottom[index].cpu_diff().any())}
        self.graded = [each and index not in self.labels for index, each in enumerate(asked)]

    def _missing_gradients(self) -> Iterator[Check]:
        """Only a loss may give no gradient to a bottom that it varies with, and only if the net needs none."""
        is_loss = any(self.spec.loss_weight) or self.trial.count == 1
        for index in self.labels:
            asked = self.spec.propagate_down[index] if self.spec.propagate_down else True
            if asked and (index in self.subject.needs_diff or not is_loss):
                near, far = (self.trial.moved(self.trial.bottom[index], shift) for shift in (0.1, 0.2))
                if (abs(near - far) > 0).any():
                    yield Check(f"the missing gradient of bottom {index}", 1, self.trial.layer.gradient_tolerance)

    def _targets(self) -> dict[str, Blob]:
        """Parameters that are frozen, or that forward itself updates, have no gradient."""
        trial, frozen = self.trial, {index for index, param in enumerate(self.spec.param) if not param.lr_mult}
        targets = {f"bottom {index}": blob for index, blob in enumerate(trial.bottom) if self.graded[index]}
        frozen |= trial.updated_params()
        return targets | {f"parameter {i}": blob for i, blob in enumerate(trial.layer.blobs) if i not in frozen}

    def _weights(self, free: Array = 1) -> Array:
        """The tops' diffs: a loss has its weight, as in the net, and the others are random."""
        counts, given = [blob.count for blob in self.trial.top], self.spec.loss_weight
        losses = np.repeat(given or [0] * len(counts), counts)
        return np.where(losses, losses, free * self._signs(losses.shape))

    def _signs(self, shape: Sequence[int]) -> Array:
        return self.trial.rng.uniform(0.5, 1, shape) * self.trial.rng.choice([-1, 1], shape)

    def _directions(self, blob: Blob) -> list[Array]:
        """Small values move in proportion, so that they keep their sign."""
        reach = np.minimum(abs(blob.cpu_data()), 1)
        return [reach * self._signs(blob.shape) for _ in range(_DIRECTIONS if self.trial.count < _FEW_OUTPUTS else 2)]

    def _line(self, blob: Blob, directions: Sequence[Array]) -> Line:
        return lambda step: np.array([self.trial.moved(blob, step * direction) for direction in directions])

    def _compare_all(self, targets: dict[str, Blob], values: Range) -> Iterator[Check]:
        for draw in range(self.trial.draws):
            if not draw or self._first_accepted([values]):
                yield from (self._compare(name, blob, values) for name, blob in targets.items())

    def _compare(self, name: str, blob: Blob, values: Range) -> Check:
        trial, size = self.trial, _size(values)
        directions, prior = self._directions(blob), PRIOR_DIFF * (blob in trial.layer.blobs)
        found, bounds = slopes(line := self._line(blob, directions), self.epsilon, max(size, 1), self.output_size)
        terms = []
        for direction, slope, bound, trusted in zip(directions, found, bounds, trust(bounds), strict=True):
            weights = self._weights(trusted)
            trial.backward(weights, self.graded)
            claimed, measured = (blob.cpu_diff() - prior) * direction, weights * slope
            doubt = _norm(np.where(weights, weights * bound, 0))
            terms.append((claimed.sum() - measured.sum(), doubt, _norm(measured), _norm(claimed)))
        columns = np.array(terms).T
        shares = trust(columns[1])  # A loss cannot weigh its one output, so the directions are weighed too.
        gap, doubt, measured, claimed = (_norm(np.where(shares, shares * column, 0)) for column in columns)
        # A guard of 1e-5 in a denominator is common, and matters more as the values shrink.
        tolerance = trial.layer.gradient_tolerance / min(size, 1)
        part = f"{name} on {range_text(values)}"
        if not claimed and measured <= doubt and not np.median(abs(line(_SMALL_STEP) - line(0))):
            return Check(part, 0, tolerance)  # It is constant between jumps, as an accuracy is.
        scale = measured if measured > doubt else max(measured, min(claimed, self.output_size or claimed))
        limit = tolerance + (_SAFETY * doubt / scale if scale else 0)
        error = gap / (scale or 1)
        too_rough = error <= limit and (limit > _WIDEST_LIMIT or not (shares.any() and np.isfinite(bounds).any()))
        return Check(part, error, limit, "forward is too coarsely rounded or not smooth enough" if too_rough else None)


def _size(values: Range) -> float:
    return max(map(abs, values))


def _norm(array: Array) -> float:
    return float(np.linalg.norm(np.ravel(array)))

"""The report of `time --against`: `compare`'s, from samples that were taken in pairs and so share the drift."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_cli.comparing.comparison import (
    FEW_SAMPLES,
    common_directions,
    comparison_report,
    differing_conditions,
    jitter_of,
    matched_rows,
    outcome_of,
    run_notes,
)
from caffe_cli.comparing.estimates import Estimate
from caffe_cli.comparing.saved import SavedStep, saved_run
from caffe_cli.comparing.verdicts import SLIGHTEST, Pair, interval_of, z_score
from caffe_cli.reports.output import Document
from caffe_cli.timing.measuring import FEWEST_ITERATIONS
from caffe_cli.timing.samples import paired_change
from caffe_cli.timing.turns import Turns
from caffe_core import Array

# The least standard deviation between builds, by device. A few builds may agree by luck.
_ROW_ERROR = {"cpu": 0.04, "gpu": 0.015}
_TOTAL_ERROR = {"cpu": 0.01, "gpu": 0.002}


def compare_turns(turns: Turns, names: Sequence[str], fail_above: float | None) -> Document:
    """`names` stand for the two runs where `compare` has its files."""
    a, b = saved_run(turns.a), saved_run(turns.b)
    directions, kind = common_directions(a, b), "gpu" if a.on_gpu and b.on_gpu else "cpu"
    negligible_ms = SLIGHTEST * min(a.passes["total"].median, b.passes["total"].median)

    def judged(subject: Document, in_a: Array, in_b: Array, least_error: float, z: float, slack_ms: float) -> Document:
        a_ms, b_ms = float(np.median(in_a)), float(np.median(in_b))
        if not (a_ms and b_ms):
            return outcome_of(subject, _pair(a_ms, b_ms), None)
        change = paired_change(in_a, in_b, turns.builds)
        error = max(change.error, least_error / turns.builds**0.5)
        margin = z * error + math.log1p(slack_ms / min(a_ms, b_ms))
        interval = interval_of(change.log, change.log - margin, change.log + margin)
        return outcome_of(subject, _pair(a_ms, a_ms * interval.adjusted), interval)

    found = [
        (row | {"pass": direction}, _samples(match.a, direction), _samples(match.b, direction))
        for row, match in matched_rows(a, b)
        for direction in directions
    ]
    found = [(row, in_a, in_b) for row, in_a, in_b in found if np.median(in_a) or np.median(in_b)]
    z, rows = z_score(len(found)), list[Document]()
    for row, in_a, in_b in found:
        slack_ms = max(jitter_of(b, row["a_kernels"] + row["b_kernels"]), negligible_ms)
        rows.append(judged(row, in_a, in_b, _ROW_ERROR[kind], z, slack_ms))
    passes = directions + ["total"] * (len(directions) > 1)
    z = z_score(len(passes))
    totals = [
        judged({"pass": name}, a.passes[name].samples, b.passes[name].samples, _TOTAL_ERROR[kind], z, 0)
        for name in passes
    ]
    notes, rounds = differing_conditions(a, b) | run_notes(a, b), len(a.passes["total"].samples)
    if rounds < FEWEST_ITERATIONS:
        notes["few_samples"] = FEW_SAMPLES
    report = comparison_report(a, b, rows, totals, notes, fail_above)
    report["a"]["file"], report["b"]["file"] = names
    return report | {"drift_percent": 0.0, "shift": None, "turns": {"rounds": rounds, "builds": turns.builds}}


def _samples(steps: Sequence[SavedStep], direction: str) -> Array:
    """The steps' times added up, in each round. A single zero if they have none."""
    parts = [step.passes[direction].samples for step in steps if direction in step.passes] or [np.zeros(1)]
    return np.sum([part[: min(map(len, parts))] for part in parts], axis=0)


def _pair(*milliseconds: float) -> Pair:
    a, b = (Estimate(ms, ms, 0) for ms in milliseconds)
    return Pair(a, b)

"""Reading the reports of `time`, of any version, for as much as a comparison needs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from caffe_cli.reports.output import SCHEMA, Document, runs_of
from caffe_core import Array
from caffe_prototxt.errors import CaffeError, located, require

MAX_BYTES = 1 << 30
_LONGEST_MS = 1e12


@dataclass(frozen=True)
class Series:
    """The timings of one pass of a step or of the net."""

    median: float
    iqr: float  # the interquartile range
    samples: Array  # none for the steps of version 0.1.0


@dataclass(frozen=True)
class SavedStep:
    layers: tuple[str, ...]
    kernel: str
    blob: str | None
    passes: dict[str, Series]


@dataclass(frozen=True)
class SavedRun:
    conditions: Document  # as the report has them
    notes: dict[str, str]
    waiting_share: float
    reference: Series | None
    passes: dict[str, Series]
    steps: list[SavedStep]

    @property
    def on_gpu(self) -> bool:
        return self.conditions["device"].get("kind") == "gpu"


def read_runs(path: str) -> list[SavedRun]:
    with located(path), Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1) if Path(path).stat().st_size <= MAX_BYTES else None
        require(content is not None and len(content) <= MAX_BYTES, "it is over the limit of 1 GiB")
        try:
            document = json.loads(content or "")
        except (ValueError, RecursionError) as error:
            raise CaffeError(f"this is not JSON ({error}); save a timing with `caffe-py time --json FILE`") from error
        try:
            require(document["schema"] == SCHEMA, f"its schema is not {SCHEMA}, the one that this version reads")
            runs = list(map(saved_run, runs_of(document)))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CaffeError(f"this is not a report of `caffe-py time`: {cause}") from error
        require(runs, "it has no runs")
    return runs


def saved_run(report: Document) -> SavedRun:
    first_shape = next((shape for shape in report["blobs"].values() if shape), [1])
    device = report["device"] | {"name": str(report["device"]["name"])}
    conditions = {
        "device": device | ({"threads": int(device["threads"])} if "threads" in device else {}),
        "precision": str(report["precision"]),
        "phase": str(report["phase"]),
        "batch_size": int(first_shape[0]),
        "input_shape": list(map(int, first_shape)),
        "cold_cache": bool(report.get("cold_cache")),
        "streams": int(report.get("streams") or 1),
        "versions": dict(report.get("versions", {})),
    }
    steps = [
        SavedStep(tuple(map(str, step["layers"])), str(step["kernel"]), str(step.get("blob")), _passes(step))
        for step in report["steps"]
    ]
    passes = _passes(report) | {"total": _series(report["total_ms"])}
    if "forward" not in passes or not all(series.median for series in passes.values()):
        raise ValueError("it took no time")
    if not 0 <= (waiting := float(report.get("waiting_share", 0))) <= 1:
        raise ValueError("its waiting_share is not between 0 and 1")
    reference = _series(report["reference_ms"]) if report.get("reference_ms") else None
    return SavedRun(conditions, dict(report.get("notes", {})), waiting, reference, passes, steps)


def _passes(holder: Document) -> dict[str, Series]:
    return {name: _series(holder[f"{name}_ms"]) for name in ("forward", "backward") if holder[f"{name}_ms"]}


def _series(summary: dict[str, Any]) -> Series:
    median, p25, p75 = (float(summary.get(key, summary["median"])) for key in ("median", "p25", "p75"))
    samples = np.array(summary.get("samples", []), float).ravel()
    if not all(0 <= time < _LONGEST_MS for time in (median, p25, p75, samples.min(initial=0), samples.max(initial=0))):
        raise ValueError("a time is negative or not a number")
    return Series(median, abs(p75 - p25), samples)

"""Reports as CSV: a line for each row, with figures unrounded."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from caffe_cli.reports.output import Document, runs_of
from caffe_cli.reports.time_view import step_spread
from caffe_cli.reports.wording import row_name
from caffe_cli.terminal import printable
from caffe_prototxt.errors import shape_text

_STEP_KEYS = (
    *("share", "macs", "backward_macs", "bytes", "backward_bytes"),
    *("flops_per_second", "bytes_per_second", "bound", "of_ceiling", "param_bytes", "output_bytes"),
)


def timing_csv(report: Document) -> str:
    return csv_text(
        _run(run) | _step(step) | {"streams": run["streams"]}
        for run in runs_of(report)
        for step in run["steps"] + run["transfers"]
    )


def _step(step: Document) -> Document:
    shape = None if step["shape"] is None else shape_text(step["shape"])
    labels = {"layers": row_name(step), "types": " + ".join(step["types"]), "kernel": step["kernel"], "shape": shape}
    times = {key: step[key] and step[key]["median"] for key in ("forward_ms", "backward_ms")}
    return labels | times | {key: step.get(key) for key in _STEP_KEYS} | {"spread": step_spread(step)}


def comparison_csv(report: Document) -> str:
    return csv_text(
        _run(run["b"])
        | {"layers": row_name(row) if "layers" in row else None}
        | {key: row[key] for key in ("pass", "a_ms", "b_ms", "ratio", "adjusted", "low", "high", "verdict")}
        for run in runs_of(report)
        for row in run["rows"] + run["totals"]
    )


def _run(run: Document) -> Document:
    return {"batch_size": run["batch_size"], "precision": run["precision"], "threads": run["device"].get("threads")}


def csv_text(records: Iterable[Document]) -> str:
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for index, record in enumerate(records):
        if index == 0:
            writer.writerow(record.keys())
        writer.writerow(map(_cell, record.values()))
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts as a formula does, unless it follows an apostrophe."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

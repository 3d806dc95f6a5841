"""A timing in Chrome's trace format: one iteration laid out from the medians, a process for each run."""

import json
from collections.abc import Iterator

from caffe_cli.reports.output import Document, median, runs_of
from caffe_cli.reports.time_view import title
from caffe_cli.reports.wording import row_name
from caffe_cli.terminal import printable

_GAP_NS = 2  # Slices that overlapped by a rounding error would not be drawn side by side.
_Slice = tuple[str, str, Document, Document]  # its name, its direction, its times, and what else is known


def timing_trace(report: Document) -> str:
    events = [event | {"pid": pid} for pid, run in enumerate(runs_of(report), 1) for event in _events(run)]
    return json.dumps({"displayTimeUnit": "ms", "traceEvents": events}) + "\n"


def _events(run: Document) -> Iterator[Document]:
    yield {"ph": "M", "name": "process_name", "args": {"name": printable(title(run))}}
    tracks: dict[str, list[_Slice]] = {
        "Passes, without timers": [(name, name, run[f"{name}_ms"], {}) for name in ("forward", "backward")],
        "Steps": [*_slices(run["steps"], "forward"), *_slices(run["steps"][::-1], "backward")],
        "Copies that the passes leave out": [*_slices(run["transfers"], "forward")],
    }
    for tid, (track, slices) in enumerate(tracks.items(), 1):
        if slices:
            yield {"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": track}}
        now = 0
        for name, direction, summary, facts in slices:
            if length := round(median(summary) * 1e6):
                times = {"ts": now / 1e3, "dur": max(length - _GAP_NS, 0) / 1e3}
                yield {"ph": "X", "name": printable(name), "cat": direction, "tid": tid, **times, "args": facts}
                now += length


def _slices(steps: list[Document], direction: str) -> Iterator[_Slice]:
    for step in steps:
        facts = {key: value for key, value in step.items() if not key.endswith("_ms")}
        yield row_name(step), direction, step[f"{direction}_ms"], facts

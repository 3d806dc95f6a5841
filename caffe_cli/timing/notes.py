"""The warnings in a report, such as a noisy run. Each has a key that scripts can test for."""

import re
import statistics

from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_cli.reports.output import Document
from caffe_cli.reports.wording import counted
from caffe_cli.timing.measuring import Timing

_NVCAFFE_TYPE_FIELD = re.compile(r"(default_)?(forward|backward)_(type|math)")
# A run is noisy if its interquartile range, its margin, its outliers or its wait for a core exceeds this fraction.
_SPREAD, _MARGIN, _OUTLIERS, _WAITING = 0.1, 0.05, 0.2, 0.1
_BRIEF_LAUNCH_MS = {"cpu": 0.001, "gpu": 0.004}  # Launches that take less on average are mostly overhead.
_BRIEF_ITERATION_MS = 0.2  # In a longer iteration, time outside the rows is due to interruptions, not to Python.
_BUSY_HOST = 0.8  # A GPU is starved if queueing its work takes Python this share of the GPU's time.


def model_notes(model: Model, request: Request) -> dict[str, str]:
    fields = (field.name for part in (model.definition, *model.definition.layer) for field, _ in part.ListFields())
    types = ", ".join(dict.fromkeys(filter(_NVCAFFE_TYPE_FIELD.fullmatch, fields)))
    return {"types_overridden": f"--precision {request.precision} overrides the file's {types}."} if types else {}


def run_notes(report: Document, timing: Timing) -> dict[str, str]:
    notes = {}
    if signs := _signs_of_noise(report["total_ms"], timing):
        advice = "For steadier figures, stop other programs and time it again."
        notes["noisy"] = f"The run was noisy: {'; '.join(signs)}. {advice}"
    if causes := timing.disturbances.throttled_by:
        throttled = f"The {report['device']['kind'].upper()} was throttled by {' and by '.join(causes)}"
        notes["throttled"] = f"{throttled}, so these times may be longer than usual."
    if sign := _sign_of_launch_bound(report, timing):
        advice = "To measure the computation instead, use a larger --batch-size."
        notes["launch_bound"] = f"Most of this time is the overhead of launching kernels: {sign}. {advice}"
    return notes


def _signs_of_noise(total: Document, timing: Timing) -> list[str]:
    spread = (total["p75"] - total["p25"]) / total["median"]
    margin, waiting = total["margin"] or 0, timing.disturbances.waiting_share
    outliers = total["outliers"] / len(total["samples"])
    signs = {
        f"its iterations vary by {spread:.0%} (interquartile range)": spread > _SPREAD,
        f"its median is known only to ±{margin:.0%}": margin > _MARGIN,
        f"{outliers:.0%} of its iterations are outliers": outliers > _OUTLIERS,
        f"its threads waited for a free core {waiting:.0%} of the time": waiting > _WAITING,
    }
    return [sign for sign, seen in signs.items() if seen]


def _sign_of_launch_bound(report: Document, timing: Timing) -> str | None:
    total, kind = report["total_ms"]["median"], report["device"]["kind"]
    launches, on_host = sum(row.launches for row in timing.rows), any(row.kernel == "host" for row in timing.rows)
    if total < launches * _BRIEF_LAUNCH_MS[kind]:
        return f"{counted(launches, 'launch', 'launches')} took {total / launches * 1e3:.1f} µs on average"
    if kind == "cpu" and report["rows_ms"] < total / 2 and total < _BRIEF_ITERATION_MS:
        return "Python took longer to start the steps than they took to run"
    # With a host layer, Python's time includes waiting for the GPU, and so says nothing about overhead.
    if timing.issuing and not on_host and statistics.median(timing.issuing) > _BUSY_HOST * total:
        return "Python took about as long to queue the work as the GPU took to do it"
    return None

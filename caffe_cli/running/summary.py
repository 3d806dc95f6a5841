"""The report of `run` as text. It avoids rich's Table, which is too slow for the rows of a large folder."""

from collections.abc import Iterator, Sequence

from caffe_cli.reports.output import Document
from caffe_cli.reports.text import aligned
from caffe_cli.reports.wording import counted
from caffe_cli.running.predictions import CORNERS, Row
from caffe_cli.terminal import printable
from caffe_prototxt.errors import shape_text

_MOST_LISTED = 12
_FIGURES = {"class": "d", "score": ".4f"} | dict.fromkeys(CORNERS, ".1f")


def lines(report: Document) -> Iterator[str]:
    rows, items = report.get("classes") or report.get("detections"), counted(report["items"], "item")
    if rows:
        yield from _table(rows)
        yield ""
    if "detections" in report:
        yield f"{counted(len(report['detections']), 'detection')} with a score of {report['threshold']:g} or more"
    shapes = {name: "shapes vary" if shape is None else shape_text(shape) for name, shape in report["blobs"].items()}
    listed = ", ".join(f"{name} ({shape})" for name, shape in shapes.items())
    yield f"Ran {items}, giving {listed if len(shapes) <= _MOST_LISTED else counted(len(shapes), 'blob')}"
    if unreadable := report["unreadable"]:
        yield f"Left out {counted(len(unreadable), 'unreadable image')}"
    if report["output"]:
        yield f"Wrote {report['output']}"
    if drawn := report["drawings"]:
        yield f"Drew {drawn[0]}" + (f" and {len(drawn) - 1:,} more" if len(drawn) > 1 else "")


def _table(rows: Sequence[Row]) -> Iterator[str]:
    keys = [key for key in rows[0] if key != "item" and (key != "name" or any(row[key] for row in rows))]
    cells = [[_cell(key, row[key]) for key in keys] for row in rows]
    return aligned([[key.title() for key in keys], *cells], [key in _FIGURES for key in keys])


def _cell(key: str, value: object) -> str:
    return "-" if value is None else printable(format(value, _FIGURES.get(key, "")))

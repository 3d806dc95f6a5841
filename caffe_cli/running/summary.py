"""The report as text. The columns are padded by hand, since a folder can give more rows than rich lays out in time."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from caffe_cli.reports.output import Document
from caffe_cli.reports.wording import counted
from caffe_cli.running.findings import CORNERS, Row
from caffe_cli.terminal import printable
from caffe_prototxt.errors import shape_text

_FIGURES = {"class": "d", "score": ".4f"} | dict.fromkeys(CORNERS, ".1f")


def lines(report: Document) -> Iterator[str]:
    rows, items = report.get("classes") or report.get("detections"), counted(report["items"], "item")
    if rows:
        yield from _table(rows)
        yield ""
    if "detections" in report:
        yield f"{counted(len(report['detections']), 'detection')} with a score of {report['threshold']:g} or more"
    blobs = (
        f"{name} ({'shapes vary' if shape is None else shape_text(shape)})" for name, shape in report["blobs"].items()
    )
    yield printable(f"Ran {items}, giving {', '.join(blobs)}")
    if unreadable := report["unreadable"]:
        yield f"Left out {counted(len(unreadable), 'unreadable image')}"
    if report["output"]:
        yield printable(f"Wrote {report['output']}")
    if drawn := report["drawings"]:
        yield printable(f"Drew {drawn[0]}" + (f" and {len(drawn) - 1:,} more" if len(drawn) > 1 else ""))


def _table(rows: Sequence[Row]) -> Iterator[str]:
    keys = [key for key in rows[0] if key != "item" and (key != "name" or any(row[key] for row in rows))]
    columns = [_column(key, rows) for key in keys]
    return ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def _column(key: str, rows: Sequence[Row]) -> list[str]:
    values = (row[key] for row in rows)
    cells = [key.title(), *("-" if each is None else printable(format(each, _FIGURES.get(key, ""))) for each in values)]
    width = max(map(cell_len, cells))
    return [cell.rjust(width) if key in _FIGURES else cell + " " * (width - cell_len(cell)) for cell in cells]

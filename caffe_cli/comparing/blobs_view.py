"""A comparison of two files of blobs, as lines and a table, and as CSV."""

import math
from collections.abc import Iterator

from caffe_cli.inputs.differences import index_text, values_text
from caffe_cli.reports.html.page import view_page
from caffe_cli.reports.output import Document
from caffe_cli.reports.spreadsheet import csv_text
from caffe_cli.reports.view import Block, Column, Line, Selection, Table, Title
from caffe_cli.reports.wording import counted
from caffe_prototxt.errors import shape_text, some_names


def blobs_view(report: Document, selection: Selection) -> Iterator[Block]:
    yield Title(f"Blobs of {report['b']} (B) against {report['a']} (A)")
    columns = [
        Column("Blob", lambda row: row["name"], is_label=True),
        Column("Shape", lambda row: row["shape"], shape_text, is_label=True),
        Column("Error", _percent, "{:.3g}%".format),
        Column("Worst at", lambda row: row["worst"] and index_text(row["worst"]["index"])),
        Column("A", lambda row: row["worst"] and _values(row)[0]),
        Column("B", lambda row: row["worst"] and _values(row)[1]),
    ]
    rows = selection.apply(report["blobs"], {"error": _percent})
    yield Table("Blobs", columns, rows, lambda row: "bad" if row["above"] else "")
    yield Line("The error is the L2 norm of B − A, relative to that of A.", "faint")
    notes = {
        "Left out, since only one file has them": report["unpaired"],
        "Left out, since they do not hold numbers": report["not_numbers"],
        "Both files have NaN or infinities in": [row["name"] for row in report["blobs"] if row["not_finite"]],
    }
    yield from (Line(f"{note}: {some_names(names, 5)}.", "warning") for note, names in notes.items() if names)
    if not report["ordered"]:
        yield Line("Neither file records an order, so the blobs are in alphabetical order, not the net's.", "warning")
    yield _verdict(report)


def blobs_page(report: Document) -> str:
    return view_page(blobs_view(report, Selection()))


def blobs_csv(report: Document) -> str:
    return csv_text(
        {"blob": row["name"], "shape": shape_text(row["shape"]), "error": _percent(row) / 100, "above": row["above"]}
        | {"index": row["worst"] and index_text(row["worst"]["index"])}
        | {side: row["worst"] and float(row["worst"][side]) for side in "ab"}
        for row in report["blobs"]
    )


def _verdict(report: Document) -> Line:
    above, limit = [row for row in report["blobs"] if row["above"]], f"{report['limit_percent']:g}%"
    total = counted(len(report["blobs"]), "blob")
    if not above:
        return Line(f"No error is above {limit} in {total}.", "good")
    first, (a, b) = above[0], _values(above[0])
    return Line(
        f"The first blob above {limit} is '{first['name']}', with an error of {_percent(first):.3g}%: at "
        f"{index_text(first['worst']['index'])}, A has {a} and B has {b}. Above the limit: {len(above):,} of {total}.",
        "bad",
    )


def _percent(row: Document) -> float:
    return math.inf if row["error"] is None else 100 * row["error"]


def _values(row: Document) -> list[str]:
    return values_text(row["worst"]["a"], row["worst"]["b"])

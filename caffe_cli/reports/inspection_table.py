"""The table and the totals that `inspect` shows."""

from collections.abc import Iterator
from operator import itemgetter

from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from caffe_cli.reports.output import Document
from caffe_cli.reports.text import for_terminal
from caffe_cli.reports.view import Block, Column, Line, Table, Title
from caffe_cli.terminal import console
from caffe_prototxt.errors import bytes_text, shape_text

_LABELS, _FIGURES = ("Layer", "Type", "Output"), ("Parameters", "MACs", "Memory")
_COLUMNS = [Column(heading, itemgetter(heading), is_label=heading in _LABELS) for heading in _LABELS + _FIGURES]


def draw_inspection(report: Document) -> Iterator[RenderableType]:
    output = console()
    # Printed one by one, a deep net's lines would take longer than all the rest.
    yield Segments(Segment(f"{line}\n", output.get_style(line.style)) for line in for_terminal(_view(report), output))
    yield Text()
    yield from _totals(report)


def _view(report: Document) -> Iterator[Block]:
    yield Title(f"{report['name'] or report['model']}, {report['phase']}, {report['precision']}")
    yield from (Line(f"ASSUMED SHAPES for {note}. --shape sets them.", "warning") for note in report["assumed_shapes"])
    rows = (row for layer in report["layers"] if layer["type"] != "Split" for row in _rows(layer))
    yield Table("Layers", _COLUMNS, [dict(zip(_LABELS + _FIGURES, row, strict=True)) for row in rows])


def _rows(layer: Document) -> Iterator[tuple[str, ...]]:
    """Each further top has a row of its own, which keeps the column of shapes narrow."""
    names = layer["name"], layer["type"]
    if layer["shapes"] is None:
        yield (*names, "?", "?", "?", "?")
        return
    first, *others = list(map(shape_text, layer["shapes"])) or [""]
    memory = layer["param_bytes"] + layer["output_bytes"]
    counts = (f"{layer[figure]:,}" if layer[figure] else "" for figure in ("params", "macs"))
    yield (*names, first, *counts, bytes_text(memory) if memory else "")
    yield from (("", "", shape, "", "", "") for shape in others)


def _totals(report: Document) -> Iterator[Text]:
    totals, batch = report["totals"], report["batch_size"]
    params, macs, weights, outputs = (totals[name] for name in ("params", "macs", "param_bytes", "output_bytes"))
    statistics = params - totals["learnable_params"]
    of_statistics = f", of which {statistics:,} are not learned (such as running means)" if statistics else ""
    for_each = f"; {_short(macs / batch)} per item of the batch of {batch}" if batch > 1 else ""
    parts = f"{bytes_text(weights)} of parameters, {bytes_text(outputs)} of outputs"
    lines = {
        "Parameters": (_short(params), f"{params:,}{of_statistics}"),
        "MACs": (_short(macs), f"multiply-accumulates in the forward pass{for_each}"),
        "Memory": (bytes_text(weights + outputs), parts),
    }
    for label, (figure, detail) in lines.items():
        yield Text.assemble((f"{label:<11}{figure:>10}", "bold"), f"   {detail}")
    if unknown := sum(layer["shapes"] is None for layer in report["layers"]):
        yield Text(f"Not counted: {unknown} marked ?, whose shapes are only known once a Python layer runs.", "yellow")


def _short(count: float) -> str:
    power = min((len(str(round(count))) - 1) // 3, 4)
    return f"{count / 1000**power:.2f} {'kMGT'[power - 1]}" if power else f"{count:.0f}"

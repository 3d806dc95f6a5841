"""`inspect`'s document as text. Rich's Table would take longer to lay out a deep net than all the rest together."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from caffe_cli.reports.output import Document
from caffe_cli.reports.text import aligned
from caffe_cli.terminal import printable
from caffe_prototxt.errors import bytes_text, shape_text

_HEADINGS = ("Layer", "Type", "Output", "Parameters", "MACs", "Memory")
_IS_NUMERIC = (False, False, False, True, True, True)
_WIDEST = 44  # A longer cell does not widen its column, and only pushes the rest of its own row aside.


def draw_inspection(report: Document) -> Iterator[RenderableType]:
    yield Text(printable(f"{report['name'] or report['model']}, {report['phase']}, {report['precision']}"), "bold")
    for note in report["assumed_shapes"]:
        yield Text(printable(f"ASSUMED SHAPES for {note}. --shape sets them."), "yellow")
    rows = [_row(layer) for layer in report["layers"] if layer["type"] != "Split"]
    heading, *lines = aligned([_HEADINGS, *rows], _IS_NUMERIC, _WIDEST)
    yield Segments([Segment(f"\n{heading}\n", Style(bold=True)), Segment("\n".join([*lines, "\n"]))])
    yield from _totals(report)


def _row(layer: Document) -> tuple[str, ...]:
    names = printable(layer["name"]), printable(layer["type"])
    if layer["shapes"] is None:
        return (*names, "?", "?", "?", "?")
    memory = layer["param_bytes"] + layer["output_bytes"]
    counts = (f"{layer[figure]:,}" if layer[figure] else "" for figure in ("params", "macs"))
    return (*names, ", ".join(map(shape_text, layer["shapes"])), *counts, bytes_text(memory) if memory else "")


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

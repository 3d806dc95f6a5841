"""The reports as text for a terminal."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from caffe_cli.reports.output import Document
from caffe_cli.terminal import printable
from caffe_prototxt.errors import shape_text

_CHECK_NAMES = {
    "gradient": "backward against finite differences",
    "kernel": "the kernel against the plain layer",
    "gpu": "the GPU against the CPU",
}
_WORDS = {
    "cpu": "CPU",
    "cuda": "CUDA",
    "cupy": "CuPy",
    "cudnn": "cuDNN",
    "khz": "(kHz)",
    "numpy": "NumPy",
    "numba": "Numba",
    "python": "Python",
}


def draw_time(report: Document) -> Iterator[RenderableType]:
    yield _text(f"{report['name'] or report['model']}, {report['phase']}, {_conditions(report)}", "bold")
    yield from _synthetic(report)
    directions = ["forward", "backward"] if report["backward_ms"] else ["forward"]
    steps = [(step, sum(_median(step[f"{way}_ms"]) for way in directions)) for step in report["steps"]]
    all_steps = sum(milliseconds for _, milliseconds in steps)
    table = _table(["Layers"], ["Kernel"], ["Output", *(f"{way.title()} ms" for way in directions), "Share"])
    for step, milliseconds in steps:
        if milliseconds or step["types"] != ["Split"]:
            table.add_row(
                _text(" + ".join(step["layers"]) or f"({step['blob']})"),
                step["kernel"],
                "" if step["shape"] is None else shape_text(step["shape"]),
                *(_milliseconds(step[f"{way}_ms"]) for way in directions),
                f"{milliseconds / (all_steps or 1):.1%}",
                style=None if step["layers"] else "dim",
            )
    yield table

    for name in [*directions, "total"] if report["backward_ms"] else directions:
        summary = report[f"{name}_ms"]
        middle = f"   middle half {_figure(summary['p25'])} to {_figure(summary['p75'])}"
        yield Text.assemble((f"{name.title():<9}{_milliseconds(summary):>8} ms", "bold"), middle)
    count = len(report["total_ms"]["samples"])
    yield Text(
        f"Medians of {count} iteration{'s' * (count != 1)}. The rows, timed apart, add up to {_figure(all_steps)} ms."
    )
    if report["inputs_to_gpu_ms"]:
        up, down = _milliseconds(report["inputs_to_gpu_ms"]), _milliseconds(report["outputs_to_host_ms"])
        yield Text(f"Not included: {up} ms to copy the inputs to the GPU, {down} ms to copy the outputs back.")


def draw_checks(report: Document) -> Iterator[RenderableType]:
    yield _text(f"Layer checks, {_conditions(report)}", "bold")
    yield from _synthetic(report)
    checks = ["gradient", "kernel", *(["gpu"] if report["device"]["kind"] == "gpu" else [])]
    headings = [f"{name.title().replace('Gpu', 'GPU')} error" for name in checks]
    table = _table(["Layer", "Shapes"], ["Kernel"], ["Forward ms", "Backward ms", *headings, ""])
    for layer in report["layers"]:
        shapes = " -> ".join(", ".join(map(shape_text, side)) for side in (layer["bottoms"], layer["tops"]))
        table.add_row(
            _text(layer["name"]),
            shapes.strip(),
            layer["kernel"],
            _milliseconds(layer["forward_ms"]),
            _milliseconds(layer["backward_ms"]),
            *(_error(layer["checks"][name]) for name in checks),
            Text("ok", "green") if layer["passed"] else Text("FAILED", "bold red"),
        )
    yield table
    for layer in report["layers"]:
        for name, check in layer["checks"].items():
            if check and not check["passed"]:
                verdict = f"{check['part']} is off by {_error(check)}, and the limit is {check['tolerance']:.0e}"
                yield _text(f"{layer['name']} ({layer['type']}), {_CHECK_NAMES[name]}: {verdict}", "red")
    failed = sum(not layer["passed"] for layer in report["layers"])
    yield Text(f"{len(report['layers']) - failed} passed, {failed} failed", "bold")


def draw_devices(report: Document) -> Iterator[RenderableType]:
    sections = [("CPU", report["cpu"]), *((f"GPU {gpu['device_id']}", gpu) for gpu in report["gpus"])]
    sections += [("GPU", {"status": report["gpu_problem"]})] if report["gpu_problem"] else []
    for title, facts in [*sections, ("Libraries", report["versions"])]:
        yield Text(title, "bold")
        grid = Table(Column(width=33), Column(overflow="fold"), box=None, show_header=False, padding=(0, 0, 0, 2))
        for key, value in facts.items():
            label = " ".join(_WORDS.get(word, word) for word in key.removesuffix("_bytes").split("_"))
            grid.add_row(label[0].upper() + label[1:] if title != "Libraries" else label, _text(_fact(key, value)))
        yield grid


def _table(wrapping: Iterable[str], words: Iterable[str], figures: Iterable[str]) -> Table:
    """Only names give way on a narrow terminal, and they wrap rather than lose letters."""
    columns = [Column(heading, overflow="fold") for heading in wrapping]
    columns += [Column(heading, no_wrap=True) for heading in words]
    columns += [Column(heading.replace(" ", "\n"), justify="right", no_wrap=True) for heading in figures]
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _conditions(report: Document) -> str:
    device = report["device"]
    threads = f" ({device['threads']} thread{'s' * (device['threads'] != 1)})" if "threads" in device else ""
    return f"{report['precision']} on {device['name']}{threads}"


def _synthetic(report: Document) -> Iterator[Text]:
    return (_text(f"SYNTHETIC DATA: {note}", "yellow") for note in report["synthetic_data"])


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def _median(summary: Document | None) -> float:
    return summary["median"] if summary else 0.0


def _milliseconds(summary: Document | None) -> str:
    return _figure(summary["median"]) if summary else "-"


def _figure(milliseconds: float) -> str:
    return f"{milliseconds:.3f}"


def _error(check: Document | None) -> Text:
    if not check:
        return Text("-")
    return Text("inf" if check["error"] is None else f"{check['error']:.0e}", "" if check["passed"] else "bold red")


def _fact(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if key.endswith("_bytes"):
        power = min(max(value.bit_length() - 1, 0) // 10, 3)
        return f"{value:,} bytes" + (f" ({value / 1024**power:.4g} {'KMG'[power - 1]}iB)" if power else "")
    return str(value)

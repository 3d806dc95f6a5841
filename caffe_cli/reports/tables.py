"""The reports of `test-layer` and `device-query`, as text for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from caffe_cli.reports.output import Document
from caffe_cli.reports.wording import conditions, counted, range_text, scaled, warnings
from caffe_cli.terminal import printable
from caffe_prototxt.errors import shape_text

_CHECK_NAMES = {
    "gradient": "backward against finite differences",
    "kernel": "the kernel against the plain layer",
    "gpu": "the GPU against the CPU",
}
_SPELLINGS = {word.lower(): word for word in ("CPU", "GPU", "CUDA", "CuPy", "cuDNN", "NumPy", "Numba", "Python")}
_SPELLINGS["khz"] = "(kHz)"


def draw_checks(report: Document) -> Iterator[RenderableType]:
    yield _text(f"Layer checks, {conditions(report)}", "bold")
    yield from (_text(note, "yellow") for note in warnings(report))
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
            Text(_outcome(layer), "green" if layer["passed"] else "bold red"),
        )
    yield table
    meanings = [f"{heading} measures {_CHECK_NAMES[name]}." for name, heading in zip(checks, headings, strict=True)]
    yield Text(f"{' '.join(meanings)} Errors are relative, and - marks a check that was not made.", "dim")
    for layer in report["layers"]:
        for name, check in layer["checks"].items():
            if check and not check["passed"]:
                yield _text(f"{layer['name']} ({layer['type']}), {_CHECK_NAMES[name]}: {_complaint(check)}", "red")
        if layer["passed"] and layer["ranges"]:
            ranges = ", ".join(map(range_text, layer["ranges"]))
            yield _text(f"{layer['name']} ({layer['type']}) was checked on values in {ranges}.")
    counts = Counter(map(_outcome, report["layers"]))
    unchecked = f", {counts['UNCHECKED']} could not be checked" if counts["UNCHECKED"] else ""
    yield Text(f"{counts['ok']} passed, {counts['FAILED']} failed{unchecked}", "bold")


def _outcome(layer: Document) -> str:
    if layer["passed"]:
        return "ok"
    failed = any(check and not check["passed"] and not check["obstacle"] for check in layer["checks"].values())
    return "FAILED" if failed else "UNCHECKED"


def _complaint(check: Document) -> str:
    if check["obstacle"]:
        return f"it could not be checked, since {check['obstacle']}"
    if check["error"] is None:
        return f"the error of {check['part']} is NaN or infinite"
    return f"{check['part']} is off by {_error(check)}, and the tolerance is {check['tolerance']:.0e}"


def draw_devices(report: Document) -> Iterator[RenderableType]:
    sections = [("CPU", report["cpu"]), *((f"GPU {gpu['device_id']}", gpu) for gpu in report["gpus"])]
    sections += [_ceilings(name, each) for name, measured in report["ceilings"].items() for each in measured]
    sections += [("GPU", {"status": report["gpu_problem"]})] if report["gpu_problem"] else []
    for title, facts in [*sections, ("Libraries", report["versions"])]:
        yield Text(title, "bold")
        grid = Table(Column(width=33), Column(overflow="fold"), box=None, show_header=False, padding=(0, 0, 0, 2))
        for key, value in facts.items():
            label = " ".join(_SPELLINGS.get(word, word) for word in key.removesuffix("_bytes").split("_"))
            grid.add_row(label[0].upper() + label[1:] if title != "Libraries" else label, _text(_fact(key, value)))
        yield grid
    if not any(report["ceilings"].values()):
        yield Text("Add --measure to measure peak compute and bandwidth. `time` then shows what limits each row.")


def _ceilings(device: str, ceilings: Document) -> tuple[str, Document]:
    threads = f" on {counted(ceilings['threads'], 'thread')}" if "threads" in ceilings else ""
    facts = {f"arithmetic in {name}": scaled(rate, "FLOP/s") for name, rate in ceilings["flops_per_second"].items()}
    for key, value in ceilings.items():
        if key.endswith("_bytes_per_second"):
            facts[key.replace("bytes_per_second", "bandwidth")] = scaled(value, "B/s")
    facts |= {f"{name} overhead": f"{ceilings[f'{name}_ms'] * 1e3:.2f} µs" for name in ("launch", "timer")}
    return f"Peaks of {device.upper()}{threads}, measured on {ceilings['measured']}", facts


def _table(wrapping: Iterable[str], words: Iterable[str], figures: Iterable[str]) -> Table:
    """On a narrow terminal only the `wrapping` columns shrink, and their text wraps instead of being cut."""
    columns = [Column(heading, overflow="fold") for heading in wrapping]
    columns += [Column(heading, no_wrap=True) for heading in words]
    columns += [Column(heading.replace(" ", "\n"), justify="right", no_wrap=True) for heading in figures]
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def _milliseconds(summary: Document | None) -> str:
    return f"{summary['median']:.3f}" if summary else "-"


def _error(check: Document | None) -> Text:
    if not check or check["obstacle"]:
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

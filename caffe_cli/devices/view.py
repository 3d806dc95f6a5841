"""The report of `device-query`, as text for a terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from caffe_cli.reports.output import Document
from caffe_cli.reports.wording import counted, scaled
from caffe_cli.terminal import printable

_SPELLINGS = {word.lower(): word for word in ("CPU", "GPU", "CUDA", "CuPy", "cuDNN", "NumPy", "Numba", "Python")}
_SPELLINGS["khz"] = "(kHz)"


def draw_devices(report: Document) -> Iterator[RenderableType]:
    sections = [("CPU", report["cpu"]), *((f"GPU {gpu['device_id']}", gpu) for gpu in report["gpus"])]
    sections += [_ceilings(name, each) for name, measured in report["ceilings"].items() for each in measured]
    sections += [("GPU", {"status": report["gpu_problem"]})] if report["gpu_problem"] else []
    for title, facts in [*sections, ("Libraries", report["versions"])]:
        yield Text(title, "bold")
        grid = Table(Column(width=33), Column(overflow="fold"), box=None, show_header=False, padding=(0, 0, 0, 2))
        for key, value in facts.items():
            label = " ".join(_SPELLINGS.get(word, word) for word in key.removesuffix("_bytes").split("_"))
            heading = label if title == "Libraries" else label[0].upper() + label[1:]
            grid.add_row(heading, Text(printable(_fact(key, value))))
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


def _fact(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if key.endswith("_bytes"):
        power = min(max(value.bit_length() - 1, 0) // 10, 3)
        return f"{value:,} bytes" + (f" ({value / 1024**power:.4g} {'KMG'[power - 1]}iB)" if power else "")
    return str(value)

"""Formatting figures and phrases the same way in every report."""

import math
from collections.abc import Iterable

from caffe_cli.reports.output import Document

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


def scaled(value: float, unit: str | None = None) -> str:
    """To three figures: 3.86G, or with a unit 3.86 GB."""
    value = float(f"{value:.3g}")
    power = min(int(math.log10(max(value, 1))) // 3, len(_PREFIXES) - 1)
    value /= 1000**power
    number = f"{value:.{(value < 100) + (value < 10)}f}" if power else f"{value:g}"
    return f"{number}{_PREFIXES[power]}" if unit is None else f"{number} {_PREFIXES[power]}{unit}".rstrip()


def decimals(milliseconds: Iterable[float]) -> int:
    """The number of decimals for a column of times, chosen so that the largest takes about six characters."""
    largest = max(milliseconds, default=0)
    return 4 if largest < 1 else max(3 - sum(largest >= limit for limit in (100, 1000, 10000)), 0)


def duration(milliseconds: float) -> str:
    return f"{milliseconds / 1e3:.1f} s" if milliseconds >= 1000 else f"{float(f'{milliseconds:.3g}'):g} ms"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def conditions(report: Document) -> str:
    device = report["device"]
    threads = f" ({counted(device['threads'], 'thread')})" if "threads" in device else ""
    streams = f", {report['streams']} streams" if (report.get("streams") or 1) > 1 else ""
    return f"{report['precision']} on {device['name']}{threads}{streams}"


def warnings(report: Document) -> list[str]:
    synthetic = (f"SYNTHETIC DATA: {note}. Reading real data is not included." for note in report["synthetic_data"])
    return [*synthetic, *report["notes"].values()]


def row_name(step: Document) -> str:
    return " + ".join(step["layers"]) if step["layers"] else f"({step['blob']})"


def range_text(ends: Iterable[float]) -> str:
    return "({:g}, {:g})".format(*ends)

"""The page's two charts. Each mark carries the number of its row in the table of steps."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from caffe_cli.reports.html.markup import tag
from caffe_cli.reports.output import Document, median, step_ms
from caffe_cli.reports.time_view import shown_steps
from caffe_cli.reports.wording import duration, row_name, scaled

_WIDTH, _HEIGHT = 560, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, _WIDTH - 16, 24, _HEIGHT - 42
_NAMED_BARS, _LONGEST_NAME, _LETTER_WIDTH = 8, 24, 6.5
_COLOURS = 6  # The other types share a grey.


class _Axis(NamedTuple):
    """Logarithmic, from one power of ten to another."""

    lowest: int
    highest: int
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        return cls(math.floor(math.log10(min(values) / 1.3)), math.ceil(math.log10(max(values) * 1.3)), start, end)

    def place(self, value: float) -> float:
        return self.start + (self.end - self.start) * (math.log10(value) - self.lowest) / (self.highest - self.lowest)

    def ticks(self) -> dict[float, str]:
        values = (10**power for power in range(self.lowest, self.highest + 1))
        return {self.place(value): re.sub(r"\.0+", "", scaled(value)) for value in values}


def legend(report: Document) -> Element:
    names = [total["type"] for total in report["types"] if total["type"] and total["share"]][:_COLOURS]
    entries = [tag("li", name, class_=_colour(report, [name])) for name in names]
    return tag("ul", *entries, tag("li", "Others and copies", class_=_colour(report, [])), class_="legend")


def time_by_layer(report: Document) -> Element:
    steps = shown_steps(report)
    tallest = max(map(step_ms, steps), default=0) or 1
    unit = 10.0 ** math.floor(math.log10(tallest / 5))
    unit *= next(factor for factor in (1, 2, 5, 10) if tallest <= 5 * factor * unit)
    lines = math.ceil(tallest / unit)
    scale, pitch = (_BOTTOM - _TOP) / (lines * unit), (_RIGHT - _LEFT) / max(len(steps), 1)
    width = min(0.8 * pitch, 48)
    bars, tops = [], []
    for index, step in enumerate(steps):
        x, y, parts = _LEFT + (index + 0.5) * pitch - width / 2, float(_BOTTOM), []
        for direction in ("forward", "backward"):
            y -= (height := median(step[f"{direction}_ms"]) * scale)
            parts.append(tag("rect", x=x, y=y, width=width, height=height, class_=direction))
        bars.append(_mark(report, index, step, f"{step['share']:.1%} of the time", *parts))
        tops.append((y, x + width / 2, next(iter(step["layers"]), row_name(step))))
    heights = {_BOTTOM - line * unit * scale: f"{line * unit:g}" for line in range(lines + 1)}
    x_label = "Steps in running order" + (": forward below, backward above" if report["backward_ms"] else "")
    return _figure("Time by layer", [*_frame({}, heights, x_label, "ms"), *bars, *_names(tops)])


def _names(tops: Sequence[tuple[float, float, str]]) -> Iterator[Element]:
    """Labels for the tallest bars, from each bar's (y, x, name). One that would cross a taller bar is left out."""
    taken: list[tuple[float, float]] = []
    for y, x, name in sorted(tops)[:_NAMED_BARS]:
        name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
        half = len(name) * _LETTER_WIDTH / 2
        middle = min(max(x, _LEFT + half), _WIDTH - half)
        if y < _BOTTOM - _LETTER_WIDTH and all(end < middle - half or middle + half < start for start, end in taken):
            yield tag("text", name, x=middle, y=y - 5, class_="middle name")
            taken.append((middle - half, middle + half))
        taken.append((x, x))


def roofline(report: Document) -> Element:
    """A log-log chart of FLOP/s against arithmetic intensity. Steps without MACs are left out."""
    points = {
        index: (step, step["flops_per_second"] / step["bytes_per_second"], step["flops_per_second"])
        for index, step in enumerate(shown_steps(report))
        if step["flops_per_second"] and step["bytes_per_second"]
    }
    if not points:
        return tag("figure", tag("figcaption", "Roofline"), tag("p", "No step has any MACs to plot.", class_="faint"))
    _, intensities, speeds = map(list, zip(*points.values(), strict=True))
    if ceilings := report["ceilings"]:
        ridge = ceilings["flops_per_second"] / ceilings["memory_bytes_per_second"]
        intensities += [ridge / 4, ridge]  # Some of the slope always shows.
        speeds += [ceilings["flops_per_second"] / 4, ceilings["flops_per_second"]]
    x, y = _Axis.around(intensities, _LEFT, _RIGHT), _Axis.around(speeds, _BOTTOM, _TOP)
    parts = [*_frame(x.ticks(), y.ticks(), "FLOP per byte; a dot's area is its share of the time", "FLOP/s")]
    parts += _roof(ceilings, x, y) if ceilings else []
    for index, (step, intensity, speed) in sorted(points.items(), key=lambda item: -item[1][0]["share"]):
        dot = tag("circle", cx=x.place(intensity), cy=y.place(speed), r=max(24 * step["share"] ** 0.5, 3.5))
        parts.append(_mark(report, index, step, f"{scaled(speed, 'FLOP/s')} at {intensity:.3g} FLOP/byte", dot))
    return _figure("Roofline", parts)


def _roof(ceilings: Document, x: _Axis, y: _Axis) -> Iterator[Element]:
    compute, memory = ceilings["flops_per_second"], ceilings["memory_bytes_per_second"]
    first = max(10.0**x.lowest, 10.0**y.lowest / memory)
    foot, ridge = (x.place(first), y.place(first * memory)), (x.place(compute / memory), y.place(compute))
    yield tag("path", d="M{:g} {:g} L{:g} {:g} H{:g}".format(*foot, *ridge, _RIGHT), class_="roof")
    yield tag("text", f"peak compute {scaled(compute, 'FLOP/s')}", x=_RIGHT - 4, y=ridge[1] - 7, class_="end")
    slope = math.degrees(math.atan2(ridge[1] - foot[1], ridge[0] - foot[0]))
    along = f"translate({ridge[0]:g} {ridge[1]:g}) rotate({slope:g})"
    yield tag("text", f"peak bandwidth {scaled(memory, 'B/s')}", x=-12, y=-7, transform=along, class_="end")


def _frame(xs: dict[float, str], ys: dict[float, str], x_label: str, y_label: str) -> Iterator[Element]:
    for x, label in xs.items():
        yield tag("path", d=f"M{x:g} {_TOP} V{_BOTTOM}", class_="grid")
        yield tag("text", label, x=x, y=_BOTTOM + 16, class_="middle")
    for y, label in ys.items():
        yield tag("path", d=f"M{_LEFT} {y:g} H{_RIGHT}", class_="grid")
        yield tag("text", label, x=_LEFT - 8, y=y + 4, class_="end")
    yield tag("text", x_label, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, class_="middle")
    yield tag("text", y_label, x=_LEFT - 8, y=_TOP - 13, class_="end")


def _mark(report: Document, index: int, step: Document, remark: str, *shapes: Element) -> Element:
    hint = tag("title", f"{row_name(step)}: {duration(step_ms(step))}, {remark}")
    return tag("g", hint, *shapes, class_=f"mark {_colour(report, step['types'])}", data_row=index)


def _colour(report: Document, types: Sequence[str]) -> str:
    leading = [[total["type"]] for total in report["types"] if total["type"]][:_COLOURS]
    return f"type{leading.index([*types[:1]])}" if [*types[:1]] in leading else "other"


def _figure(caption: str, parts: Sequence[Element]) -> Element:
    drawing = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=caption)
    return tag("figure", tag("figcaption", caption), drawing)

"""The page's two charts. Each mark carries the number of its row in the table of steps."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from caffe_cli.reports.html.labels import LETTER_WIDTH, MOST_LABELS, Box, Dot, along, labels, shortened
from caffe_cli.reports.html.markup import tag
from caffe_cli.reports.output import Document, median, step_ms
from caffe_cli.reports.time_view import shown_steps
from caffe_cli.reports.wording import duration, row_name, scaled

_WIDTHS = {"narrow": 350, "medium": 560, "wide": 1120}  # The style sheet shows the one that fits.
_HEIGHT = 340
_LEFT, _MARGIN, _TOP, _BOTTOM = 52, 16, 24, _HEIGHT - 42
_MANY_STEPS = 60  # With more, each chart takes the page's whole width.
_BAR_NAME_WIDTH = 70  # The chart names one of its tallest bars for each such width.
_COLOURS = 6  # The other types share a grey.


class _Axis(NamedTuple):
    """Logarithmic. Its ends are powers of ten, which need not be whole."""

    lowest: float
    highest: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        low, high = math.log10(min(values)), math.log10(max(values))
        margin = max(0.15 * (high - low), (1.1 - (high - low)) / 2)  # There is room for labels, and for three ticks.
        return cls(low - margin, high + margin, start, end)

    def place(self, value: float) -> float:
        return self.start + (self.end - self.start) * (math.log10(value) - self.lowest) / (self.highest - self.lowest)

    def ticks(self) -> dict[float, str]:
        factors = (1, 2, 5) if abs(self.end - self.start) / (self.highest - self.lowest) > 90 else (1,)
        powers = range(math.floor(self.lowest), math.ceil(self.highest))
        values = (factor * 10**power for power in powers for factor in factors)
        inside = (value for value in values if self.lowest <= math.log10(value) <= self.highest)
        return {self.place(value): re.sub(r"\.0+(?!\d)", "", scaled(value)) for value in inside}


def legend(report: Document) -> Element:
    names = [total["type"] for total in report["types"] if total["type"] and total["share"]][:_COLOURS]
    entries = [tag("li", name, class_=_colour(report, [name])) for name in names]
    return tag("ul", *entries, tag("li", "Others and copies", class_=_colour(report, [])), class_="legend")


def figures(report: Document) -> Element:
    many = len(shown_steps(report)) > _MANY_STEPS
    bars = _figure("Time by layer", _time_by_layer, report)
    if not (points := _points(report)):
        roofline = tag(
            "figure", tag("figcaption", "Roofline"), tag("p", "No step has any MACs to plot.", class_="faint")
        )
    else:
        roofline = _figure("Roofline", _roofline, report)
    if len(points) > MOST_LABELS:
        note = "The slowest steps are named first, and (+N) counts the dots close by. Point at any dot for its name."
        roofline.append(tag("p", note, class_="faint"))
    return tag("div", bars, roofline, class_="charts stacked" if many else "charts")


def _time_by_layer(report: Document, right: int) -> list[Element]:
    steps = shown_steps(report)
    tallest = max(map(step_ms, steps), default=0) or 1
    unit = 10.0 ** math.floor(math.log10(tallest / 5))
    unit *= next(factor for factor in (1, 2, 5, 10) if tallest <= 5 * factor * unit)
    lines = math.ceil(tallest / unit)
    scale, pitch = (_BOTTOM - _TOP) / (lines * unit), (right - _LEFT) / max(len(steps), 1)
    width = min(max(0.8 * pitch, 1), 48)
    bars, tops = [], []
    for index, step in enumerate(steps):
        x, y, parts = _LEFT + (index + 0.5) * pitch - width / 2, float(_BOTTOM), []
        for direction in ("forward", "backward"):
            y -= (height := median(step[f"{direction}_ms"]) * scale)
            parts.append(tag("rect", x=x, y=y, width=width, height=height, class_=direction))
        bars.append(_mark(report, index, step, f"{step['share']:.1%} of the time", *parts))
        tops.append((y, x + width / 2, _first_name(step)))
    heights = {_BOTTOM - line * unit * scale: f"{line * unit:g}" for line in range(lines + 1)}
    x_label = "Steps in order" + (": forward below, backward above" if report["backward_ms"] else "")
    return [*_frame({}, heights, x_label, "ms", right), *bars, *_names(tops, right)]


def _names(tops: Sequence[tuple[float, float, str]], right: int) -> Iterator[Element]:
    """Labels for the tallest bars, from each bar's (y, x, name). One that would cross a taller bar is left out."""
    taken: list[tuple[float, float]] = []
    for y, x, name in sorted(tops)[: right // _BAR_NAME_WIDTH + 1]:
        name = shortened(name)
        half = len(name) * LETTER_WIDTH / 2
        middle = min(max(x, _LEFT + half), right + _MARGIN - half)
        if y < _BOTTOM - LETTER_WIDTH and all(end < middle - half or middle + half < start for start, end in taken):
            yield tag("text", name, x=middle, y=y - 5, class_="middle name")
            taken.append((middle - half, middle + half))
        taken.append((x, x))


def _points(report: Document) -> dict[int, tuple[Document, float, float]]:
    """By row, each step that has MACs, with its arithmetic intensity and its FLOP/s."""
    return {
        index: (step, step["flops_per_second"] / step["bytes_per_second"], step["flops_per_second"])
        for index, step in enumerate(shown_steps(report))
        if step["flops_per_second"] and step["bytes_per_second"]
    }


def _roofline(report: Document, right: int) -> list[Element]:
    points = _points(report)
    _, intensities, speeds = map(list, zip(*points.values(), strict=True))
    if ceilings := report["ceilings"]:
        ridge = ceilings["flops_per_second"] / ceilings["memory_bytes_per_second"]
        intensities += [ridge / 4, ridge]  # Some of the slope always shows.
        speeds += [ceilings["flops_per_second"] / 4, ceilings["flops_per_second"]]
    x, y = _Axis.around(intensities, _LEFT, right), _Axis.around(speeds, _BOTTOM, _TOP)
    parts = [*_frame(x.ticks(), y.ticks(), "FLOP per byte; area shows the share of the time", "FLOP/s", right)]
    roof, obstacles = _roof(ceilings, x, y) if ceilings else ([], [])
    parts += roof
    dots = []
    for index, (step, intensity, speed) in sorted(points.items(), key=lambda item: -item[1][0]["share"]):
        dots.append(
            dot := Dot(x.place(intensity), y.place(speed), max(24 * step["share"] ** 0.5, 3), _first_name(step))
        )
        circle = tag("circle", cx=dot.x, cy=dot.y, r=dot.radius)
        parts.append(_mark(report, index, step, f"{scaled(speed, 'FLOP/s')} at {intensity:.3g} FLOP/byte", circle))
    return [*parts, *labels(dots, Box(_LEFT + 2, _TOP, right + _MARGIN, _BOTTOM), obstacles)]


def _roof(ceilings: Document, x: _Axis, y: _Axis) -> tuple[list[Element], list[Box]]:
    """The line with its two captions, and the space that they take."""
    compute, memory = ceilings["flops_per_second"], ceilings["memory_bytes_per_second"]
    first = max(10.0**x.lowest, 10.0**y.lowest / memory)
    foot, ridge = (x.place(first), y.place(first * memory)), (x.place(compute / memory), y.place(compute))
    slope = math.degrees(math.atan2(ridge[1] - foot[1], ridge[0] - foot[0]))
    turned = f"translate({foot[0]:g} {foot[1]:g}) rotate({slope:g})"
    peak = f"peak compute {scaled(compute, 'FLOP/s')}"
    caption = max(ridge[0] - len(peak) * LETTER_WIDTH, _LEFT + 2)  # No dot lies above the slope.
    parts = [
        tag("path", d="M{:g} {:g} L{:g} {:g} H{:g}".format(*foot, *ridge, x.end), class_="roof"),
        tag("text", peak, x=caption, y=ridge[1] - 7),
        tag("text", f"peak bandwidth {scaled(memory, 'B/s')}", x=16, y=-7, transform=turned),
    ]
    above_slope = along((foot[0] - 4, foot[1] - 7), (ridge[0] - 4, ridge[1] - 7), 9)
    above_ridge = Box(caption, ridge[1] - 19, caption + len(peak) * LETTER_WIDTH, ridge[1] - 3)
    return parts, [*above_slope, above_ridge, Box(ridge[0], ridge[1] - 1, x.end, ridge[1] + 1)]


def _first_name(step: Document) -> str:
    return next(iter(step["layers"]), row_name(step))


def _frame(xs: dict[float, str], ys: dict[float, str], x_label: str, y_label: str, right: int) -> Iterator[Element]:
    for x, label in xs.items():
        yield tag("path", d=f"M{x:g} {_TOP} V{_BOTTOM}", class_="grid")
        yield tag("text", label, x=x, y=_BOTTOM + 16, class_="middle")
    for y, label in ys.items():
        yield tag("path", d=f"M{_LEFT} {y:g} H{right}", class_="grid")
        yield tag("text", label, x=_LEFT - 8, y=y + 4, class_="end")
    yield tag("text", x_label, x=(_LEFT + right) / 2, y=_HEIGHT - 6, class_="middle")
    yield tag("text", y_label, x=_LEFT - 8, y=_TOP - 13, class_="end")


def _mark(report: Document, index: int, step: Document, remark: str, *shapes: Element) -> Element:
    hint = tag("title", f"{row_name(step)}: {duration(step_ms(step))}, {remark}")
    return tag("g", hint, *shapes, class_=f"mark {_colour(report, step['types'])}", data_row=index)


def _colour(report: Document, types: Sequence[str]) -> str:
    leading = [[total["type"]] for total in report["types"] if total["type"]][:_COLOURS]
    return f"type{leading.index([*types[:1]])}" if [*types[:1]] in leading else "other"


def _figure(caption: str, draw: Callable[[Document, int], list[Element]], report: Document) -> Element:
    """The chart is drawn at several widths, since one that shrank to fit would have text too small to read."""
    figure = tag("figure", tag("figcaption", caption))
    for name, width in _WIDTHS.items():
        parts, view = draw(report, width - _MARGIN), f"0 0 {width} {_HEIGHT}"
        figure.append(tag("svg", *parts, viewBox=view, role="img", aria_label=caption, class_=name))
    return figure

"""A comparison's chart: each row's two times as bars, beside the range in which their ratio lies."""

import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from caffe_cli.reports.comparison_view import largest_changes, outcome_name, tone
from caffe_cli.reports.html.markup import tag
from caffe_cli.reports.output import Document
from caffe_cli.reports.wording import duration

_MOST_ROWS = 15
_REACHES = (1.02, 1.05, 1.1, 1.25, 1.5, 2, 4, 10)  # The axis of ratios runs from 1 / reach to reach.


def comparison_chart(run: Document) -> Element:
    totals, rows = run["totals"], largest_changes(run, _MOST_ROWS)
    ends = [max(each["high"], 1 / each["low"]) for each in totals + rows if each["ratio"]]
    reach = next((each for each in _REACHES if each >= max(ends, default=1)), _REACHES[-1])
    ticks = (tag("span", label) for label in (f"{1 / reach:.2g}", "1", f"{reach:g}"))
    key = tag("div", tag("span", "A", class_="a"), tag("span", "B", class_="b"), class_="key")
    which = f"The {len(rows)} largest changes" if len(rows) < len(run["rows"]) else "Rows, by the size of the change"
    return tag(
        "figure",
        tag("figcaption", "What changed"),
        tag(
            "div",
            tag("b", "Whole net"),
            key,
            tag("div", *ticks, class_="ticks"),
            tag("span", "B/A" if run["shift"] is None else "Adjusted"),
        ),
        *_lines(run, totals, reach),
        tag("div", tag("b", which)),
        *_lines(run, rows, reach),
        tag("p", "A range to the right of 1 means that B is slower, and one to the left faster.", class_="faint"),
        class_="changes",
    )


def _lines(run: Document, outcomes: Sequence[Document], reach: float) -> Iterator[Element]:
    longest = max((each[key] or 0 for each in outcomes for key in ("a_ms", "b_ms")), default=0) or 1
    for outcome in outcomes:
        bars = [part for side in "ab" for part in _bar(side, outcome[f"{side}_ms"], longest)]
        ratio = f"{outcome['adjusted']:.2f}" if outcome["ratio"] else outcome["verdict"]
        cells = tag("svg", *bars), tag("svg", *_range(outcome, reach)), tag("span", ratio)
        yield tag("div", tag("span", outcome_name(run, outcome)), *cells, class_=tone(outcome))


def _bar(side: str, ms: float | None, longest: float) -> Iterator[Element]:
    if ms:
        width, y = f"{65 * ms / longest:.3f}%", 3 if side == "a" else 15
        yield tag("rect", y=y, width=width, height=10, class_=side)
        yield tag("text", duration(ms), x=width, dx=4, y=y + 9)


def _range(outcome: Document, reach: float) -> Iterator[Element]:
    yield tag("line", x1="50%", x2="50%", y2="100%", class_="leader")
    if outcome["ratio"]:
        powers = (min(max(math.log(outcome[key], reach), -1), 1) for key in ("low", "adjusted", "high"))
        low, middle, high = (f"{50 + 47 * power:.3f}%" for power in powers)
        yield tag("line", x1=low, x2=high, y1=14, y2=14, class_="range")
        yield tag("circle", cx=middle, cy=14, r=3.5)

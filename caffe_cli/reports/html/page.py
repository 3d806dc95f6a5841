"""A report as one HTML file that needs no other, and no network."""

import base64
import hashlib
import math
from collections.abc import Iterable, Iterator
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from caffe_cli.reports import time_view
from caffe_cli.reports.comparison_view import heading, row_table, summary
from caffe_cli.reports.html import charts
from caffe_cli.reports.html.comparison_chart import comparison_chart
from caffe_cli.reports.html.markup import tag
from caffe_cli.reports.output import Document, runs_of, step_ms
from caffe_cli.reports.view import Block, Column, Line, Selection, Table, Title
from caffe_cli.reports.wording import warnings


def timing_page(report: Document) -> str:
    if "runs" not in report:
        return _page([tag("h1", time_view.title(report)), _run(report)])
    runs = (tag("details", tag("summary", time_view.title(run)), _run(run)) for run in report["runs"])
    return _page([*_blocks(time_view.sweep_view(report)), tag("h2", "Each run"), *runs])


def view_page(blocks: Iterable[Block]) -> str:
    return _page(list(_blocks(blocks)))


def comparison_page(report: Document) -> str:
    return _page([element for run in runs_of(report) for element in _comparison(run)])


def _comparison(run: Document) -> Iterator[Element]:
    yield from _blocks([*heading(run), *summary(run)])
    yield comparison_chart(run)
    yield from _blocks(row_table(run, Selection()))


def _run(report: Document) -> Element:
    report = report | {"steps": [step for step in report["steps"] if step["kernel"] != "alias" or step_ms(step)]}
    summaries = {name: report[f"{name}_ms"] for name in time_view.passes(report)}
    tiles = [_tile(name.title(), f"{ms['median']:.3f} ms", *time_view.spread(ms)) for name, ms in summaries.items()]
    tiles += [_tile(meaning[0].upper() + meaning[1:], figure) for figure, meaning in time_view.throughput(report)]
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return tag(
        "section",
        tag("div", *tiles, class_="tiles"),
        *_blocks(Line(note, "warning") for note in warnings(report)),
        charts.figures(report),
        charts.legend(report),
        tag("div", *_blocks(time_view.steps(report, Selection())), class_="steps"),
        *_blocks(time_view.types(report)),
        tag("h2", "How this was measured"),
        *_blocks([*time_view.method(report), Line(f"{report['model']}, seed {report['seed']}; {versions}.", "faint")]),
    )


def _tile(label: str, figure: str, *details: str) -> Element:
    return tag("div", tag("span", label), tag("strong", figure), *(tag("small", detail) for detail in details))


def _blocks(blocks: Iterable[Block]) -> Iterator[Element]:
    for block in blocks:
        if isinstance(block, Table):
            yield tag("h2", block.caption)
            yield tag("div", _table(block), class_="scroller")
        else:
            yield tag("h1", block.text) if isinstance(block, Title) else tag("p", block.text, class_=block.tone)


def _table(table: Table) -> Element:
    headings = (tag("th", tag("button", column.heading), class_=_kind(column)) for column in table.columns)
    rows = (
        tag("tr", *(_cell(column, record) for column in table.columns), class_=table.tone(record), data_row=index)
        for index, record in enumerate(table.records)
    )
    return tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *rows))


def _cell(column: Column, record: Document) -> Element:
    value = column.value(record)
    number = math.prod(value) if isinstance(value, tuple | list) else value  # A shape sorts by its size.
    order = "" if isinstance(number, str) else "-Infinity" if number is None else repr(number)
    return tag("td", column.text(record), class_=_kind(column), data_order=order)


def _kind(column: Column) -> str:
    return "label" if column.is_label else ""


def _page(content: list[Element]) -> str:
    """The first element gives the title."""
    style, script = tag("style"), tag("script")
    style.text = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    script.text = resources.files(__package__).joinpath("page.js").read_text("utf-8")
    policy = f"default-src 'none'; style-src {_digest(style.text)}; script-src {_digest(script.text)}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", content[0].text or ""),
        style,
    )
    page = tag("html", head, tag("body", *content, script), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

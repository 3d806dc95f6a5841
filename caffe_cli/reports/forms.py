"""Which writer makes each form of a timing and of a comparison."""

from collections.abc import Callable, Iterable, Mapping

from caffe_cli.reports import spreadsheet
from caffe_cli.reports.comparison_view import comparison_view
from caffe_cli.reports.html import page
from caffe_cli.reports.output import Document, Writer, as_json, publish_all
from caffe_cli.reports.text import as_markdown, for_terminal
from caffe_cli.reports.time_view import time_view
from caffe_cli.reports.trace import timing_trace
from caffe_cli.reports.view import Block, Selection
from caffe_cli.terminal import console

View = Callable[[Document, Selection], Iterable[Block]]


def publish_timing(report: Document, selection: Selection, paths: Mapping[str, str]) -> None:
    _publish(report, time_view, selection, paths, csv=spreadsheet.timing_csv, html=page.timing_page, trace=timing_trace)


def publish_comparison(report: Document, selection: Selection, paths: Mapping[str, str]) -> None:
    _publish(report, comparison_view, selection, paths, csv=spreadsheet.comparison_csv, html=page.comparison_page)


def _publish(report: Document, view: View, selection: Selection, paths: Mapping[str, str], **writers: Writer) -> None:
    """The selection is for reading. The other forms keep every row."""
    writers |= {"json": as_json, "markdown": lambda document: as_markdown(view(document, selection))}
    reports = [(path, writers[form]) for form, path in paths.items()]
    publish_all(report, lambda document: for_terminal(view(document, selection), console()), reports)

from pathlib import Path
from typing import Any

import click

from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.options import option, parse_percent, report_options, selection_options
from caffe_cli.reports.output import Document, check_destinations
from caffe_cli.terminal import progress_shown

_EXAMPLES = """\b
Examples:
  caffe-py time examples/lenet.prototxt --json before.json
  caffe-py time examples/lenet.prototxt --json after.json
  caffe-py compare before.json after.json --fail-above 10
  caffe-py compare a.npz b.npz --fail-above 0.1
"""
_FAIL_ABOVE_HELP = (
    "Exit with 1 if B is slower by more than this, in total or in a row, or if that cannot be ruled out. "
    "For blobs: if an error is above this."
)
_DRIFT_HELP = "How much the machine's own speed may differ between runs.  [default: 30; 5 on a steady GPU]"


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("a", metavar="A")
@click.argument("b", metavar="B")
@option("--fail-above", type=parse_percent, metavar="PERCENT", help=_FAIL_ABOVE_HELP)
@option("--drift", type=parse_percent, metavar="PERCENT", help=_DRIFT_HELP)
@option("--blob", "blobs", multiple=True, metavar="NAME", help="Compare only this blob. Repeatable; globs work.")
@option("--common", is_flag=True, help="Leave out the blobs that only one of the files has.")
@selection_options("change", "ratio", "time", "error")
@report_options("json", "csv", "markdown", "html")
def compare(a: str, b: str, drift: float | None, blobs: tuple[str, ...], common: bool, **shared: Any) -> None:
    """Compare two saved timings, or two sets of blobs.

    Timings are .json files from `caffe-py time --json`. Rows are matched by their layers, even if the two runs fused
    them differently. A ratio above 1 means that B is slower.

    Blobs are .npz or HDF5 files, as from `caffe-py run --output`. Each blob's error is relative to A, and the first
    one above the limit is named.
    """
    check_destinations(shared["paths"], a, b)
    from caffe_cli.inputs.arrays import ARRAY_SUFFIXES

    if any(Path(path).suffix.lower() in ARRAY_SUFFIXES for path in (a, b)):
        if drift is not None or shared["sort"] not in (None, "error"):
            raise click.UsageError("Blobs have no --drift, and can be sorted only with --sort error.")
        report = _compare_blobs(a, b, blobs, common, **shared)
    elif blobs or common or shared["sort"] == "error":
        raise click.UsageError("--blob, --common and --sort error are for .npz and HDF5 files of blobs.")
    else:
        report = _compare_timings(a, b, drift, **shared)
    if not report["passed"]:
        click.get_current_context().exit(CHECK_FAILED)


def _compare_timings(
    a: str, b: str, drift: float | None, fail_above: float | None, paths: dict[str, str], **selection: Any
) -> Document:
    from caffe_cli.comparing.comparison import compare_files
    from caffe_cli.reports.comparison_view import comparison_view
    from caffe_cli.reports.html.page import comparison_page
    from caffe_cli.reports.spreadsheet import comparison_csv
    from caffe_cli.reports.text import publish_view
    from caffe_cli.reports.view import Selection

    report = compare_files(a, b, drift, fail_above)
    view = comparison_view(report, Selection(**selection))
    publish_view(report, view, paths, csv=comparison_csv, html=comparison_page)
    return report


def _compare_blobs(
    a: str,
    b: str,
    names: tuple[str, ...],
    common: bool,
    fail_above: float | None,
    paths: dict[str, str],
    **selection: Any,
) -> Document:
    from caffe_cli.comparing.blobs import compare_blobs
    from caffe_cli.comparing.blobs_view import blobs_csv, blobs_page, blobs_view
    from caffe_cli.reports.text import publish_view
    from caffe_cli.reports.view import Selection

    with progress_shown():
        report = compare_blobs(a, b, names, common, fail_above)
    publish_view(report, blobs_view(report, Selection(**selection)), paths, csv=blobs_csv, html=blobs_page)
    return report

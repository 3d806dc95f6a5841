from typing import Any

import click

from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.options import option, report_options, selection_options
from caffe_cli.reports.output import check_destinations

_EXAMPLES = """\b
Example:
  caffe-py time examples/lenet.prototxt --json before.json
  caffe-py time examples/lenet.prototxt --json after.json
  caffe-py compare before.json after.json --fail-above 10
"""
_FAIL_ABOVE_HELP = "Exit with 1 if B is slower by more than this, in total or in a row, or if that cannot be ruled out."
_DRIFT_HELP = "How much the machine's own speed may differ between runs.  [default: 30; 5 on a steady GPU]"


def parse_percent(text: str) -> float:
    percent = float(text.strip().removesuffix("%"))
    if not 0 <= percent <= 1e6:
        raise click.BadParameter(f"expected a percentage such as 10, not {text!r}")
    return percent


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("a", metavar="A.json")
@click.argument("b", metavar="B.json")
@option("--fail-above", type=parse_percent, metavar="PERCENT", help=_FAIL_ABOVE_HELP)
@option("--drift", type=parse_percent, metavar="PERCENT", help=_DRIFT_HELP)
@selection_options("change", "ratio", "time")
@report_options("json", "csv", "markdown", "html")
def compare(
    a: str, b: str, fail_above: float | None, drift: float | None, paths: dict[str, str], **selection: Any
) -> None:
    """Compare two saved timings, row by row.

    A.json and B.json come from `caffe-py time --json`. Rows are matched by their layers, even if the two runs fused
    them differently. A ratio above 1 means that B is slower.
    """
    check_destinations(paths, a, b)
    from caffe_cli.comparing.comparison import compare_files
    from caffe_cli.reports.comparison_view import comparison_view
    from caffe_cli.reports.html.page import comparison_page
    from caffe_cli.reports.spreadsheet import comparison_csv
    from caffe_cli.reports.text import publish_view
    from caffe_cli.reports.view import Selection

    report = compare_files(a, b, drift, fail_above)
    view = comparison_view(report, Selection(**selection))
    publish_view(report, view, paths, csv=comparison_csv, html=comparison_page)
    if not report["passed"]:
        click.get_current_context().exit(CHECK_FAILED)

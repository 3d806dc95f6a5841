import dataclasses
import shlex
from collections.abc import Iterator
from typing import Any

import click
from click.core import ParameterSource

from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.inputs.options import InputOptions, input_options
from caffe_cli.options import (
    SWEPT,
    Request,
    option,
    parse_percent,
    report_options,
    selection_options,
    streams_option,
    sweep_options,
    take_requests,
)
from caffe_cli.reports.output import check_destinations, of_runs
from caffe_cli.terminal import progress_shown
from caffe_cli.timing.options import TimeOptions

Run = tuple[Request, TimeOptions]

_EXAMPLES = """\b
Examples:
  caffe-py time examples/resnet50.prototxt --forward-only --top 10 --html resnet50.html
  caffe-py time examples/alexnet.prototxt --gpu 0 --batch-size 1,8,64 --precision fp32,tf32
  caffe-py time --type Convolution --shape 8x64x56x56 --param 'num_output: 64 kernel_size: 3'
  caffe-py time examples/lenet.prototxt --against '--batch-size 32'
"""
_AGAINST_HELP = "Compare with a second run, which has this other model or these other options."
_FAIL_ABOVE_HELP = "With --against, exit with 1 if that run is slower by more than this, in total or in a row."
_ORDERS = ("time", "forward", "backward", "macs", "bytes")
_COMPARISON_ORDERS = ("change", "ratio", "time")
_FOR_BOTH_RUNS = {"against", "fail_above", "iterations", "max_seconds", "streams", "sort", "top"}


@click.command(cls=Command, epilog=_EXAMPLES)
@sweep_options
@option("--forward-only", is_flag=True, help="Time inference, in the TEST phase unless --phase says otherwise.")
@option("--weights", metavar="FILE", help="A .caffemodel. Without one, weights are random.")
@input_options
@option("--iterations", type=click.IntRange(min=1), metavar="N", help="Time exactly N iterations.")
@option("--max-seconds", type=click.FloatRange(0, 86400), metavar="S", help="Time for at most S seconds.  [default: 5]")
@option("--cold-cache", is_flag=True, help="Flush the processor's caches before each row and each iteration.")
@option("--no-fuse", is_flag=True, help="Do not fuse layers, so that each has a row of its own.")
@streams_option
@option("--against", metavar="'ARGUMENTS'", help=_AGAINST_HELP)
@option("--fail-above", type=parse_percent, metavar="PERCENT", help=_FAIL_ABOVE_HELP)
@selection_options(*dict.fromkeys(_ORDERS + _COMPARISON_ORDERS))
@report_options("json", "csv", "markdown", "html", "trace")
def time(
    against: str | None, fail_above: float | None, sort: str | None, top: int | None, paths: dict[str, str], **rest: Any
) -> None:
    """Time a net and its layers, forward and backward.

    MODEL is a .prototxt file; it needs no weights or data. Without --iterations, timing goes on until the median is
    known to within 1%, or until --max-seconds have passed.

    --batch-size, --precision, --threads and --streams take lists such as 1,8,64. Every combination is then timed, in
    one table.

    --against times a second run in turns with the first, and prints `compare`'s table with that run as B. It starts
    from the first run's options.
    """
    if rest["iterations"] and rest["max_seconds"] is not None:
        raise click.UsageError("Give --iterations or --max-seconds, not both.")
    if rest["streams"] and (rest["cold_cache"] or against is not None):
        raise click.UsageError("--streams does not go with --cold-cache or --against.")
    if against is None:
        if fail_above is not None or sort not in (None, *_ORDERS):
            raise click.UsageError(f"{'--fail-above' if fail_above is not None else f'--sort {sort}'} needs --against.")
        _time(_runs(rest, paths), sort, top, paths)
    else:
        if "trace" in paths or sort not in (None, *_COMPARISON_ORDERS):
            raise click.UsageError(f"{'--trace' if 'trace' in paths else f'--sort {sort}'} does not go with --against.")
        _compare(list(_pairs(rest, against, paths)), against, fail_above, sort, top, paths)


def _time(runs: list[Run], sort: str | None, top: int | None, paths: dict[str, str]) -> None:
    with progress_shown():
        from caffe_cli.reports import spreadsheet, text, time_view, trace
        from caffe_cli.reports.html.page import timing_page
        from caffe_cli.reports.view import Selection
        from caffe_cli.timing.sweep import time_all

        report = of_runs(time_all([request for request, _ in runs], runs[0][1]))
    view = time_view.time_view(report, Selection(sort, top))
    text.publish_view(report, view, paths, csv=spreadsheet.timing_csv, html=timing_page, trace=trace.timing_trace)


def _compare(
    pairs: list[tuple[Run, Run]],
    against: str,
    fail_above: float | None,
    sort: str | None,
    top: int | None,
    paths: dict[str, str],
) -> None:
    with progress_shown():
        from caffe_cli.comparing.paired import compare_turns
        from caffe_cli.reports import spreadsheet, text
        from caffe_cli.reports.comparison_view import comparison_view
        from caffe_cli.reports.html.page import comparison_page
        from caffe_cli.reports.view import Selection
        from caffe_cli.timing.sweep import check_settings
        from caffe_cli.timing.turns import time_in_turns

        check_settings([request for pair in pairs for request, _ in pair])
        first = pairs[0][0][0]
        names = str(first.model or first.layer_type), against.strip() or "the same"
        reports = [compare_turns(time_in_turns(pair, fail_above), names, fail_above) for pair in pairs]
    report = of_runs(reports) | {"passed": all(each["passed"] for each in reports)}
    view = comparison_view(report, Selection(sort, top))
    text.publish_view(report, view, paths, csv=spreadsheet.comparison_csv, html=comparison_page)
    if not report["passed"]:
        click.get_current_context().exit(CHECK_FAILED)


def _runs(given: dict[str, Any], paths: dict[str, str]) -> list[Run]:
    """A run for each combination of the lists."""
    requests = take_requests(rest := dict(given))
    if not requests[0].model and not requests[0].layer_type:
        raise click.UsageError("Give a MODEL or --type.")
    options = TimeOptions(**rest)
    files = (name for file in options.inputs.files for name in (file, file.partition("=")[2]))
    check_destinations(paths, requests[0].model, options.weights, options.inputs.mean, *files)
    return [(request, options) for request in requests]


def _pairs(given: dict[str, Any], against: str, paths: dict[str, str]) -> Iterator[tuple[Run, Run]]:
    """Each of the first run's combinations, with each that the arguments of --against make of it."""
    changes = _changes(against)
    of_inputs = {
        field.name: changes.pop(field.name) for field in dataclasses.fields(InputOptions) if field.name in changes
    }
    changes["inputs"] = dataclasses.replace(given["inputs"], **of_inputs)
    if changes.keys() & {"model", "model_flag", "layer_type"}:
        changes = {"model": None, "model_flag": None, "layer_type": None, "param": ""} | changes
    for first in _runs(given, paths):
        point = {name: [getattr(first[0], name)] for name in SWEPT}
        yield from ((first, second) for second in _runs(given | point | changes, paths))


def _changes(against: str) -> dict[str, Any]:
    """The values of the options that the text names."""
    try:
        context = time.make_context("time", shlex.split(against), click.get_current_context().parent)
    except (ValueError, click.UsageError) as error:
        message = error.format_message() if isinstance(error, click.UsageError) else str(error)
        raise click.BadParameter(message, param_hint="'--against'") from error
    named = [
        each for each in time.params if context.get_parameter_source(str(each.name)) is ParameterSource.COMMANDLINE
    ]
    for each in named:
        if each.name in _FOR_BOTH_RUNS or str(each.name).endswith("_path"):
            raise click.UsageError(f"{each.opts[0]} applies to both runs, so give it outside --against.")
    return {str(each.name): context.params[str(each.name)] for each in named}

from typing import Any

import click

from caffe_cli.command import Command
from caffe_cli.options import Request, option, report_options, selection_options, sweep_options
from caffe_cli.reports.output import check_destinations, of_runs
from caffe_cli.terminal import progress_shown

_EXAMPLES = """\b
Examples:
  caffe-py time examples/resnet50.prototxt --forward-only --top 10 --html resnet50.html
  caffe-py time examples/alexnet.prototxt --gpu 0 --batch-size 1,8,64 --precision fp32,tf32
  caffe-py time --type Convolution --shape 8x64x56x56 --param 'num_output: 64 kernel_size: 3'
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@sweep_options
@option("--forward-only", is_flag=True, help="Time inference, in the TEST phase unless --phase says otherwise.")
@option("--weights", metavar="FILE", help="A .caffemodel. Without one, weights are random.")
@option("--iterations", type=click.IntRange(min=1), metavar="N", help="Time exactly N iterations.")
@option("--max-seconds", type=click.FloatRange(0, 86400), metavar="S", help="Time for at most S seconds.  [default: 5]")
@option("--cold-cache", is_flag=True, help="Flush the processor's caches before each row and each iteration.")
@option("--no-fuse", is_flag=True, help="Do not fuse layers, so that each has a row of its own.")
@selection_options("time", "forward", "backward", "macs", "bytes")
@report_options("json", "csv", "markdown", "html", "trace")
def time(requests: list[Request], sort: str | None, top: int | None, paths: dict[str, str], **options: Any) -> None:
    """Time a net and its layers, forward and backward.

    MODEL is a .prototxt file; it needs no weights or data. Without --iterations, timing goes on until the median is
    known to within 1%, or until --max-seconds have passed.

    --batch-size, --precision and --threads take lists such as 1,8,64. Every combination is then timed, in one table.
    """
    if not requests[0].model and not requests[0].layer_type:
        raise click.UsageError("Give a MODEL or --type.")
    if options["iterations"] and options["max_seconds"] is not None:
        raise click.UsageError("Give --iterations or --max-seconds, not both.")
    check_destinations(paths, requests[0].model, options["weights"])
    with progress_shown():
        from caffe_cli.reports import spreadsheet, text, time_view, trace
        from caffe_cli.reports.html.page import timing_page
        from caffe_cli.reports.view import Selection
        from caffe_cli.timing.sweep import TimeOptions, time_all

        report = of_runs(time_all(requests, TimeOptions(**options)))
    view = time_view.time_view(report, Selection(sort, top))
    text.publish_view(report, view, paths, csv=spreadsheet.timing_csv, html=timing_page, trace=trace.timing_trace)

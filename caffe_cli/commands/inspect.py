import dataclasses

import click

from caffe_cli.command import Command
from caffe_cli.options import Request, json_option, option, request_options
from caffe_cli.reports.output import STANDARD_OUTPUT, check_destinations, publish
from caffe_cli.terminal import progress_shown

_EXAMPLES = """\b
Examples:
  caffe-py inspect examples/resnet50.prototxt
  caffe-py inspect examples/alexnet.prototxt --batch-size 1 --layer 'conv*' --json -
  caffe-py inspect examples/lenet.prototxt --draw lenet.dot
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@request_options
@json_option
@option("--draw", "draw_path", metavar="FILE", help="Draw the net: .dot or - (stdout), or with Graphviz .svg or .png.")
def inspect(request: Request, json_path: str | None, draw_path: str | None) -> None:
    """Show a net's shapes, parameters, MACs and memory.

    MODEL is a .prototxt file. The net is not run, and no Python layer's module is imported. If the net uses anything
    that caffe-py does not support, all of it is listed, and --draw still draws it.
    """
    if not request.model and not request.layer_type:
        raise click.UsageError("Give a MODEL or --type.")
    if draw_path and not request.model:
        raise click.UsageError("--draw needs a MODEL.")
    check_destinations({flag: path for flag, path in (("json", json_path), ("draw", draw_path)) if path}, request.model)
    from caffe_cli.nets.drawing import save_drawing
    from caffe_cli.nets.inspection import inspect_document, unsupported_document
    from caffe_cli.nets.model import configured, load_model
    from caffe_cli.reports.inspection_table import draw_inspection
    from caffe_prototxt.syntax.unsupported import UnsupportedError

    if draw_path:
        save_drawing(request, draw_path)
    try:
        with progress_shown(), configured(dataclasses.replace(request, gpu=None)) as folder:
            report = inspect_document(load_model(request, None, folder, shapes_only=True), request)
    except UnsupportedError as error:
        if json_path:
            publish(unsupported_document(error, request), lambda report: (), json_path)
        raise
    publish(report, (lambda report: ()) if draw_path == STANDARD_OUTPUT else draw_inspection, json_path)


# These options have no effect here. They are accepted so that `time` can be replaced by `inspect` in a command line.
for param in inspect.params:
    if isinstance(param, click.Option) and param.name in ("gpu", "seed", "threads"):
        param.hidden = True

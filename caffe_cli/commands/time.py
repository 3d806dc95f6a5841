import click

from caffe_cli.command import Command
from caffe_cli.options import Request, json_option, request_options
from caffe_cli.reports.output import check_destination, publish
from caffe_cli.terminal import progress_shown
from caffe_prototxt.errors import located

_EXAMPLES = """\b
Examples:
  caffe-py time examples/resnet50.prototxt --forward-only --gpu 0
  caffe-py time --type Convolution --shape 8x64x56x56 --param 'num_output: 64 kernel_size: 3'
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@request_options
@click.option("--forward-only", is_flag=True, help="Time inference, in the TEST phase unless --phase says otherwise.")
@click.option("--weights", metavar="FILE", help="A .caffemodel. Without one, weights are random.")
@click.option("--iterations", type=click.IntRange(min=1), metavar="N", help="[default: about 3 seconds' worth]")
@click.option("--no-fuse", is_flag=True, help="One step, and one row, for each layer.")
@json_option
def time(
    request: Request,
    forward_only: bool,
    weights: str | None,
    iterations: int | None,
    no_fuse: bool,
    json_path: str | None,
) -> None:
    """Time a net and its layers, forward and backward."""
    if not request.model and not request.layer_type:
        raise click.UsageError("Give a MODEL or --type.")
    check_destination(json_path, request.model, weights)
    with progress_shown():
        from caffe_cli.model import configured, load_model
        from caffe_cli.reports.documents import time_document
        from caffe_cli.reports.tables import draw_time
        from caffe_cli.timed_net import timed_net
        from caffe_cli.timing import measure

        with configured(request) as folder:
            model = load_model(request, "TEST" if forward_only else "TRAIN", folder)
            net = timed_net(model, request, backward=not forward_only, weights=weights, fuse=not no_fuse)
            with located(model.source):
                report = time_document(model, net, measure(net, iterations), request)
    publish(report, draw_time, json_path)

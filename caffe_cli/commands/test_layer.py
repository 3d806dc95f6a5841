import click

from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.options import Request, json_option, option, request_options
from caffe_cli.reports.output import check_destination, publish
from caffe_cli.terminal import progress_shown

_EXAMPLES = """\b
Examples:
  caffe-py test-layer examples/alexnet.prototxt --layer 'conv*' --batch-size 2
  caffe-py test-layer --type Pooling --shape 2x16x9x9 --param 'kernel_size: 3 stride: 2'
  caffe-py test-layer --all --gpu 0
"""


@click.command("test-layer", cls=Command, epilog=_EXAMPLES)
@request_options
@option("--all", "everything", is_flag=True, help="Check every layer type, as a self-test of the installation.")
@json_option
def test_layer(request: Request, everything: bool, json_path: str | None) -> None:
    """Check layers' gradients and kernels.

    Each layer of MODEL, a .prototxt file, runs alone on random values. Its gradients are compared with finite
    differences in float64, its fast kernel with the plain (reference) layer, and with --gpu the GPU's results with the
    CPU's. The exit status is 1 if a check fails or cannot be made.
    """
    if everything == bool(request.model or request.layer_type):
        raise click.UsageError("Give one of MODEL, --type and --all.")
    if everything and (request.layers or request.shapes or request.batch_size):
        raise click.UsageError("--all has its own layers and shapes.")
    check_destination(json_path, request.model)
    with progress_shown():
        from caffe_cli.checking import subjects
        from caffe_cli.checking.report import check_all
        from caffe_cli.nets.model import configured, load_model
        from caffe_cli.reports.tables import draw_checks

        with configured(request) as folder:
            model = None if everything else load_model(request, "TRAIN", folder)
            chosen = subjects.of_model(model, request.layers) if model else subjects.built_in(folder)
            report = check_all(chosen, model, request)
    publish(report, draw_checks, json_path)
    if not report["passed"]:
        click.get_current_context().exit(CHECK_FAILED)

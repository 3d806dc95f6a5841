import click

from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.inputs.options import InputOptions, input_options
from caffe_cli.options import Request, json_option, option, request_options
from caffe_cli.reports.output import check_destination
from caffe_cli.terminal import progress_shown

_EXAMPLES = """\b
Examples:
  caffe-py test-layer examples/alexnet.prototxt --layer 'conv*' --batch-size 2
  caffe-py test-layer --type Pooling --shape 2x16x9x9 --param 'kernel_size: 3 stride: 2'
  caffe-py test-layer deploy.prototxt --weights net.caffemodel --input x.npy --expect expected.npz
  caffe-py test-layer --all --gpu 0
"""


@click.command("test-layer", cls=Command, epilog=_EXAMPLES)
@request_options
@input_options
@option("--weights", metavar="FILE", help="A .caffemodel or HDF5 file, in place of random weights.")
@option("--expect", metavar="FILE", help="A .npz or .h5 file of the blobs that must come out, by name.")
@option("--all", "everything", is_flag=True, help="Check every layer type, as a self-test of the installation.")
@json_option
def test_layer(
    request: Request,
    inputs: InputOptions,
    weights: str | None,
    expect: str | None,
    everything: bool,
    json_path: str | None,
) -> None:
    """Check layers' gradients, kernels and results.

    Each layer of MODEL, a .prototxt file, runs alone on random values, or with --input or --weights on those that it
    gets in the net. Its gradients are compared with finite differences in float64, its fast kernel with the plain
    (reference) layer, and with --gpu the GPU's results with the CPU's. The exit status is 1 if a check fails or cannot
    be made.
    """
    if everything == bool(request.model or request.layer_type):
        raise click.UsageError("Give one of MODEL, --type and --all.")
    if everything and (request.layers or request.shapes or request.batch_size):
        raise click.UsageError("--all has its own layers and shapes.")
    if everything and (inputs != InputOptions() or weights or expect):
        raise click.UsageError("--all has its own values, and takes no --input, --weights or --expect.")
    files = [name for each in inputs.files for name in (each, each.partition("=")[2])]
    check_destination(json_path, request.model, weights, expect, inputs.mean, *files)
    with progress_shown():
        from caffe_cli.checking.report import check_built_in, check_model
        from caffe_cli.checking.view import checks_view
        from caffe_cli.nets.model import configured
        from caffe_cli.reports.text import publish_view

        with configured(request) as folder:
            report = (
                check_built_in(request, folder) if everything else check_model(request, folder, inputs, weights, expect)
            )
    publish_view(report, checks_view(report), {"json": json_path} if json_path else {})
    if not report["passed"]:
        click.get_current_context().exit(CHECK_FAILED)

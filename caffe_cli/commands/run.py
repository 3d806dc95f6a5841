import dataclasses
from pathlib import Path
from typing import Any

import click

from caffe_cli import options as shared
from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.inputs.options import InputOptions, input_options
from caffe_cli.options import Request, option
from caffe_cli.reports.output import STANDARD_OUTPUT, check_destination, print_lines, publish
from caffe_cli.running.options import RunOptions
from caffe_cli.terminal import progress_shown
from caffe_prototxt.errors import located, require

_EXAMPLES = """\b
Examples:
  caffe-py run deploy.prototxt --weights net.caffemodel --input x.npy --output y.npz
  caffe-py run deploy.prototxt --weights net.caffemodel --input photos/ --mean 104,117,123 --labels names.txt
  caffe-py run ssd.prototxt --weights ssd.caffemodel --input street.jpg --mean 104,117,123 --draw boxes.jpg
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, metavar="MODEL [INPUT]...")
@option("--model", hidden=True)
@option("--weights", metavar="FILE", help="A .caffemodel or HDF5 file, with weights for every layer.")
@input_options
@option("--output", metavar="FILE", help="Write the blobs to a .npz, .npy or .h5 file.")
@option("--blob", "blobs", multiple=True, metavar="NAME", help="Compute this blob instead. Repeatable; globs work.")
@option("--labels", metavar="FILE", help="A text file of class names, one on each line.")
@option("--top", type=click.IntRange(min=1), metavar="N", help="List each item's N best classes.  [default: 5]")
@option("--threshold", default=0.5, metavar="X", help="Drop detections that score below this.  [default: 0.5]")
@option("--draw", metavar="FOLDER|FILE", help="Draw the detections on copies of the images.")
@shared.json_option
@shared.batch_size_option()
@shared.shape_option("Set an input's shape. Repeatable.")
@shared.gpu_option
@shared.precision_option()
@shared.state_options
@shared.threads_option()
@shared.debug_option
def run(paths: tuple[str, ...], model: str | None, inputs: InputOptions, **values: Any) -> None:
    """Run a trained net on images or arrays.

    MODEL is a .prototxt file. By default, images are prepared as Caffe's data layers prepare them: BGR, from 0 to 255,
    and resized to the input's size. An unreadable image is left out with a warning, and the exit status is then 1.
    """
    if not model and paths:
        model, paths = paths[0], paths[1:]
    values["inputs"] = dataclasses.replace(inputs, files=inputs.files + paths)
    if not model or not values["inputs"].files:
        raise click.UsageError("Give a MODEL and an --input.")
    options = RunOptions(**{field.name: values.pop(field.name) for field in dataclasses.fields(RunOptions)})
    request = Request(model, **values)
    _check_destinations(options)
    with progress_shown():
        from caffe_cli.nets.model import configured
        from caffe_cli.running import summary
        from caffe_cli.running.inference import infer

        with configured(request):
            report = infer(request, options)
    publish(report, lambda _: (), options.json_path)
    if options.json_path != STANDARD_OUTPUT:
        print_lines(*summary.lines(report))
    if report["unreadable"]:
        click.get_current_context().exit(CHECK_FAILED)


def _check_destinations(options: RunOptions) -> None:
    check_destination(options.json_path, options.output, options.draw)
    if options.output:
        path = Path(options.output)
        with located(options.output):
            require(path.suffix.lower() in (".npz", ".npy", ".h5", ".hdf5"), "--output writes .npz, .npy or .h5 files")
            require(path.resolve().parent.is_dir(), "its folder does not exist")
            require(path.is_file() or not path.exists(), "this is not a regular file")

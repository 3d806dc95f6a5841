import dataclasses
from pathlib import Path
from typing import Any

import click

from caffe_cli.command import CHECK_FAILED, Command
from caffe_cli.options import (
    Request,
    batch_size_option,
    debug_option,
    gpu_option,
    json_option,
    level_option,
    precision_option,
    shape_option,
    stage_option,
    threads_option,
)
from caffe_cli.reports.output import STANDARD_OUTPUT, check_destination, printing, publish
from caffe_cli.running.job import Job, parse_numbers, parse_resize
from caffe_cli.terminal import progress_shown
from caffe_prototxt.errors import located, require

_EXAMPLES = """\b
Examples:
  caffe-py run deploy.prototxt --weights net.caffemodel --input x.npy --output y.npz
  caffe-py run deploy.prototxt --weights net.caffemodel --input photos/ --mean 104,117,123 --labels names.txt
  caffe-py run ssd.prototxt --weights ssd.caffemodel --input street.jpg --mean 104,117,123 --draw boxes.jpg
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("files", nargs=-1, metavar="MODEL [INPUT]...")
@click.option("--model", hidden=True)
@click.option("--weights", metavar="FILE", help="A .caffemodel or HDF5 file, with weights for every layer.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="An image, a folder, or a .npy, .npz or .h5 file. Repeatable.",
)
@click.option("--output", metavar="FILE", help="Write the blobs to a .npz, .npy or .h5 file.")
@click.option("--blob", "blobs", multiple=True, metavar="NAME", help="This blob instead of the outputs. Repeatable.")
@click.option("--mean", metavar="B,G,R|FILE", help="Subtract these values, or a .binaryproto or .npy mean.")
@click.option("--scale", type=parse_numbers, metavar="X[,Y,Z]", help="Then multiply by this, such as 1/255.")
@click.option(
    "--resize",
    type=parse_resize,
    metavar="HxW|N|none",
    help="Resize images to this size or shorter side.  [default: the input's size]",
)
@click.option("--crop", is_flag=True, help="Then cut the input's size from the centre.")
@click.option("--channel-order", type=click.Choice(["bgr", "rgb"], case_sensitive=False), help="[default: bgr]")
@click.option("--labels", metavar="FILE", help="The classes' names, one on each line.")
@click.option("--top", type=click.IntRange(min=1), metavar="N", help="List each item's N best classes.  [default: 5]")
@click.option("--threshold", type=float, default=0.5, show_default=True, help="The lowest score of a detection.")
@click.option("--draw", metavar="FOLDER|FILE", help="Draw the detections on copies of the images.")
@json_option
@batch_size_option()
@shape_option("An input's shape.")
@gpu_option
@precision_option()
@level_option()
@stage_option
@threads_option()
@debug_option
def run(files: tuple[str, ...], model: str | None, inputs: tuple[str, ...], **options: Any) -> None:
    """Run a trained net on images or arrays.

    By default an image becomes what Caffe's data layers give: BGR, from 0 to 255, stretched to the input's size.
    An image that cannot be read is named and left out, and the exit status is then 1.
    """
    model, *more_inputs = [model, *files] if model else files or [None]
    if not model or not (inputs or more_inputs):
        raise click.UsageError("Give a MODEL and an --input.")
    own = {field.name: options.pop(field.name) for field in dataclasses.fields(Job) if field.name != "inputs"}
    job = Job(inputs=(*inputs, *map(str, more_inputs)), **own)
    request = Request(model, **options)
    _check_destinations(job)
    with progress_shown():
        from caffe_cli.nets.model import configured
        from caffe_cli.running import summary
        from caffe_cli.running.inference import infer

        with configured(request):
            report = infer(request, job)
    publish(report, lambda _: (), job.json_path)
    if job.json_path != STANDARD_OUTPUT:
        with printing():
            click.echo("\n".join(summary.lines(report)))
    if report["unreadable"]:
        click.get_current_context().exit(CHECK_FAILED)


def _check_destinations(job: Job) -> None:
    check_destination(job.json_path, job.output, job.draw)
    if job.output:
        path = Path(job.output)
        with located(job.output):
            require(path.suffix.lower() in (".npz", ".npy", ".h5", ".hdf5"), "--output writes .npz, .npy or .h5 files")
            require(path.resolve().parent.is_dir(), "its folder does not exist")
            require(path.is_file() or not path.exists(), "this is not a regular file")

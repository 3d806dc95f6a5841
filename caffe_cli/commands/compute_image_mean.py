from pathlib import Path

import click

from caffe_cli.command import ToolCommand
from caffe_cli.options import option, overwrite_option
from caffe_cli.reports.output import check_output, print_lines
from caffe_cli.terminal import progress_shown
from caffe_prototxt.errors import require, shape_text

_EXAMPLE = "\b\nExample:\n  caffe-py compute-image-mean train_lmdb mean.binaryproto"


@click.command("compute-image-mean", cls=ToolCommand, epilog=_EXAMPLE)
@click.argument("database")
@click.argument("output", required=False)
@option("--backend", type=click.Choice(["lmdb", "leveldb"]), help="The database's format.  [default: detected]")
@overwrite_option
def compute_image_mean(database: str, output: str | None, backend: str | None, overwrite: bool) -> None:
    """Average a database's images.

    Prints each channel's mean. With OUTPUT, it also writes the mean image there, for a data layer's mean_file.
    """
    if output:
        check_output(output, overwrite)
        path = Path(output).resolve()
        require(not (path.exists() and path.parent == Path(database).resolve()), f"{output}: it is in the database")
    with progress_shown():
        from caffe_cli.data_tools.mean import mean_image, write_mean

        mean, count = mean_image(Path(database), backend)
        if output:
            write_mean(output, mean)
    means = (f"mean_value channel [{channel}]: {value:g}" for channel, value in enumerate(mean.mean(axis=(1, 2))))
    print_lines(f"Processed {count:,} images of {shape_text(mean.shape)}", *means)

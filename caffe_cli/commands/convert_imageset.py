from typing import Any

import click

from caffe_cli.command import ToolCommand
from caffe_cli.options import option, overwrite_option
from caffe_cli.reports.output import check_output, print_lines
from caffe_cli.terminal import progress_shown

_EXAMPLE = """\b
Example:
  caffe-py convert-imageset --resize-height 256 --resize-width 256 --shuffle images/ train.txt train_lmdb
"""
_SIDE = click.IntRange(0, 1 << 14)


@click.command("convert-imageset", cls=ToolCommand, epilog=_EXAMPLE)
@click.argument("root_folder")
@click.argument("list_file")
@click.argument("database")
@option("--backend", type=click.Choice(["lmdb", "leveldb"]), default="lmdb", show_default=True, help="The format.")
@option("--gray", is_flag=True, help="Store one channel instead of blue, green and red.")
@option("--resize-height", type=_SIDE, default=0, metavar="N", help="Resize to this height; needs --resize-width.")
@option("--resize-width", type=_SIDE, default=0, metavar="N", help="Resize to this width; needs --resize-height.")
@option("--check-size", is_flag=True, help="Fail unless all images have one size.")
@option("--encoded", is_flag=True, help="Store compressed image files instead of raw pixels.")
@option("--encode-type", default="", metavar="png|jpg|...", help="Like --encoded, converting to this format.")
@option("--shuffle", is_flag=True, help="Store the images in a random order.")
@option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed for --shuffle.")
@option("--skip-unreadable", is_flag=True, help="Leave out missing or broken images, with a warning.")
@overwrite_option
def convert_imageset(
    root_folder: str, list_file: str, database: str, backend: str, overwrite: bool, **options: Any
) -> None:
    """Make a database from a list of images.

    Each line of LIST_FILE holds an image's path, relative to ROOT_FOLDER, and its label, such as `cats/1.jpg 0`.
    """
    if bool(options["resize_height"]) != bool(options["resize_width"]):
        raise click.UsageError("Give both --resize-height and --resize-width, or neither.")
    check_output(database, overwrite)
    with progress_shown():
        from caffe_cli.data_tools import imageset
        from caffe_cli.data_tools.databases import write_database

        conversion = imageset.Conversion(**options)
        entries = imageset.read_list(list_file, root_folder)
        write_database(database, backend, conversion.records(entries))
    print_lines(f"Wrote {conversion.written:,} of {len(entries):,} images to {database}")

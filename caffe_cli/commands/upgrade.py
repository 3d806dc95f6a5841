import click

from caffe_cli.command import ToolCommand
from caffe_cli.options import overwrite_option
from caffe_cli.reports.output import check_output, print_lines, write_file


@click.command(cls=ToolCommand, epilog="\b\nExample:\n  caffe-py upgrade old.prototxt new.prototxt")
@click.argument("old")
@click.argument("new")
@overwrite_option
def upgrade(old: str, new: str, overwrite: bool) -> None:
    """Convert an old Caffe file to the current format.

    OLD is a net, a .caffemodel or a solver; its comments are not kept. This is only needed for other programs, since
    caffe-py reads old files as they are.
    """
    check_output(new, overwrite)
    from caffe_cli.data_tools.upgrading import upgraded

    kind, content = upgraded(old)
    write_file(new, content)
    print_lines(f"Wrote the upgraded {kind} to {new}")

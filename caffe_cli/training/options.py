"""The options that `train` and `test` have in common."""

import click

from caffe_cli.options import (
    Handler,
    debug_option,
    decorated,
    level_option,
    option,
    parse_gpus,
    precision_option,
    stage_option,
    threads_option,
)

_OPTIONS = [
    option("--gpu", "gpus", type=parse_gpus, metavar="ID", help="Run on this GPU. `train` also takes 0,1 or all."),
    level_option(default=None),
    stage_option,
    precision_option(),
    threads_option(),
    option("--log-dir", metavar="FOLDER", help="Also write the log to a new file in this folder."),
    debug_option,
]


def solver_options(handler: Handler) -> Handler:
    return decorated(handler, _OPTIONS)


def given_once(name: str, argument: str | None, flag: str | None) -> str:
    """Caffe takes as a flag what is an argument here."""
    if bool(argument) == bool(flag):
        raise click.UsageError(f"Give one {name} file, either as an argument or with --{name}.")
    return str(argument or flag)

"""The options that `train` and `test` have in common."""

import functools

import click

from caffe_cli.commands.device_query import parse_gpus
from caffe_cli.options import Handler


def _stage_names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [stage for text in texts for stage in text.split(",") if stage]


_OPTIONS = [
    click.option("--gpu", "gpus", type=parse_gpus, metavar="ID", help="Run on this GPU; train also takes 0,1 or all."),
    click.option("--level", type=click.IntRange(-(2**31), 2**31 - 1), metavar="N", help="The net's level."),
    click.option("--stage", "stages", multiple=True, callback=_stage_names, metavar="NAME", help="The net's stages."),
    click.option("--precision", default="fp32", show_default=True, metavar="NAME", help="Or tf32, bf16, fp16, fp64."),
    click.option(
        "--threads", type=click.IntRange(min=1), metavar="N", help="CPU threads.  [default: the usable cores]"
    ),
    click.option("--log-dir", metavar="FOLDER", help="Also write the log to a new file there."),
    click.option("--debug", is_flag=True, help="Wait for the GPU after every launch, and show tracebacks."),
]


def run_options(handler: Handler) -> Handler:
    return functools.reduce(lambda command, option: option(command), reversed(_OPTIONS), handler)


def given_once(name: str, argument: str | None, flag: str | None) -> str:
    """Caffe takes as a flag what is an argument here."""
    if bool(argument) == bool(flag):
        raise click.UsageError(f"Give the {name} once.")
    return str(argument or flag)

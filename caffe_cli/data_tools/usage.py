"""What the tools' command lines share: gflags' switches, and asking before anything is replaced."""

import os
from pathlib import Path

import click

from caffe_cli.command import Command
from caffe_prototxt.errors import located, require

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")


class ToolCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """gflags also writes a switch as --shuffle=true, --shuffle=false and --noshuffle."""
        options = (param for param in self.params if isinstance(param, click.Option) and param.is_flag)
        switches = {option.opts[0].lstrip("-") for option in options}
        words = []
        for word in args:
            flag, equals, value = word.partition("=")
            name = flag.lstrip("-").replace("_", "-") if flag.startswith("-") else ""
            if name in switches and equals:
                words += [flag] if click.BOOL(value, None, ctx) else []
            elif not (name.startswith("no") and name[2:] in switches):
                words.append(word)
        return super().parse_args(ctx, words)


def check_output(path: str, overwrite: bool) -> None:
    """Refuse before the work what could not be saved after it."""
    with located(path):
        require(overwrite or not os.path.lexists(path), "it exists; pass --overwrite to replace it")
        require(Path(path).resolve().parent.is_dir(), "its folder does not exist")

"""What every command has in common: Caffe's spellings of flags, and the exit statuses."""

import sys
import traceback
from typing import Any

import click

from caffe_cli.terminal import printable
from caffe_prototxt.errors import CaffeError, DeviceError, shortage

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Accept flags with one dash as well as two, as Caffe does."""
        names = {name for param in self.get_params(ctx) for name in param.opts}

        def is_flag(word: str) -> bool:
            return f"-{word.partition('=')[0].replace('_', '-')}" in names

        return super().parse_args(ctx, [f"-{word}" if is_flag(word) else word for word in args])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (CaffeError, MemoryError) as error:
            if ctx.params.get("debug"):
                traceback.print_exc()
            message = str(error) if isinstance(error, CaffeError) else shortage(error)
            click.echo("\n".join(map(printable, f"error: {message}".split("\n"))), err=True)
            if isinstance(error, DeviceError):  # At exit, CuPy would report the fault again for every array it frees.
                sys.excepthook, sys.unraisablehook = lambda *ignored: None, lambda ignored: None
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


class ToolCommand(Command):
    """One of Caffe's data tools, whose scripts may write a switch as --shuffle=true, --shuffle=false or --noshuffle."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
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

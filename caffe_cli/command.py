"""What every command has in common: Caffe's spellings of flags, and the exit statuses."""

import sys
import traceback
from typing import Any

import click

from caffe_cli import glog
from caffe_cli.terminal import printable
from caffe_prototxt.errors import CaffeError, DeviceError, shortage

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Hand the command those of glog's flags that come before its name."""
        start = 0
        while count := glog.words_of_flag(args[start:]):
            start += count
        flags, rest = args[:start], args[start:]
        return super().parse_args(ctx, rest and [rest[0], *flags, *rest[1:]])


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Accept flags with one dash as well as two, as Caffe does, and drop glog's."""
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        takes_value = {name: not option.is_flag for option in options for name in option.opts}
        words, rest = [], list(args)
        while rest and rest[0] != "--":
            flag, equals, _ = rest[0].replace("_", "-").partition("=")
            if f"-{flag}" in takes_value:
                flag, rest[0] = f"-{flag}", f"-{rest[0]}"
            if flag not in takes_value and (count := glog.words_of_flag(rest)):
                del rest[:count]
            else:
                count = 2 if takes_value.get(flag) and not equals else 1
                words += rest[:count]
                del rest[:count]
        return super().parse_args(ctx, words + rest)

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

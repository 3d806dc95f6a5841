"""--input and the options that prepare its values. --help imports this module, so it must not import NumPy."""

import dataclasses
import functools
import math
import re
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import click

from caffe_cli.options import Handler, option, parse_shape

Resize: TypeAlias = tuple[int, int] | int | Literal["none"]  # a size, or the length of the shorter side

LONGEST_SIDE = 1 << 15
_INPUT_HELP = "Image, folder, .npy, .npz or .h5. Repeatable."
_RESIZE_HELP = "Resize images to HxW, or their shorter side to N."


@dataclass(frozen=True)
class InputOptions:
    files: tuple[str, ...] = ()  # each is FILE or NAME=FILE
    mean: str | None = None
    scale: tuple[float, ...] | None = None
    resize: Resize | None = None
    crop: bool = False
    channel_order: str | None = None

    def require_files(self) -> None:
        if not self.files and self != InputOptions():
            raise click.UsageError("--mean, --scale, --resize, --crop and --channel-order need an --input.")


def parse_numbers(text: str) -> tuple[float, ...]:
    """Such as "104, 117, 123" or "1/255"."""
    try:
        terms = (word.partition("/") for word in re.split(r"\s*,\s*|\s+", text.strip("()[] ")))
        numbers = tuple(float(above) / float(below if slash else 1) for above, slash, below in terms)
        if all(map(math.isfinite, numbers)):
            return numbers
    except (ValueError, ZeroDivisionError):
        pass
    raise click.BadParameter(f"expected numbers with commas between them, such as 0.017 or 1/255, not {text!r}")


def parse_resize(text: str) -> Resize:
    if text.lower() == "none":
        return "none"
    sides = parse_shape(text)[1] if re.fullmatch(r"[\d\sxX×,]+", text) else ()
    if len(sides) not in (1, 2) or not 0 < min(sides) <= max(sides) <= LONGEST_SIDE:
        raise click.BadParameter(f"expected HEIGHTxWIDTH, a shorter side up to {LONGEST_SIDE} or none, not {text!r}")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def input_options(handler: Handler) -> Handler:
    """Add --input and the options that prepare its values. The command gets them as `inputs`, an InputOptions."""
    orders = click.Choice(["bgr", "rgb"], case_sensitive=False)

    @option("--input", "files", multiple=True, metavar="[NAME=]FILE", help=_INPUT_HELP)
    @option("--mean", metavar="B,G,R|FILE", help="Subtract these values, or a .binaryproto or .npy mean.")
    @option("--scale", type=parse_numbers, metavar="X[,Y,Z]", help="Multiply by this after --mean, such as 1/255.")
    @option("--resize", type=parse_resize, metavar="HxW|N|none", help=_RESIZE_HELP)
    @option("--crop", is_flag=True, help="After resizing, crop the centre to the input's size.")
    @option("--channel-order", type=orders, help="The order that the net expects.  [default: bgr]")
    @functools.wraps(handler)
    def with_inputs(*arguments: Any, **options: Any) -> None:
        inputs = InputOptions(**{field.name: options.pop(field.name) for field in dataclasses.fields(InputOptions)})
        handler(*arguments, inputs=inputs, **options)

    return with_inputs

"""The options of `run`, and their parsers. --help imports this module, so it must not import NumPy."""

import math
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

import click

from caffe_cli.options import parse_shape

Resize: TypeAlias = tuple[int, int] | int | Literal["none"]  # a size, or the length of the shorter side

LONGEST_SIDE = 1 << 15


@dataclass(frozen=True)
class RunOptions:
    inputs: tuple[str, ...]
    weights: str | None
    output: str | None
    blobs: tuple[str, ...]
    mean: str | None
    scale: tuple[float, ...] | None
    resize: Resize | None
    crop: bool
    channel_order: str | None
    labels: str | None
    top: int | None
    threshold: float
    draw: str | None
    json_path: str | None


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

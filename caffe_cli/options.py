"""The options that commands share, and the request that they add up to."""

import dataclasses
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

Handler = Callable[..., None]
NamedShape = tuple[str | None, tuple[int, ...]]

_COUNT = click.IntRange(1, 2**31 - 1)


@dataclass(frozen=True)
class Request:
    """Which net or layers to run, and how."""

    model: str | None = None
    gpu: int | None = None
    precision: str = "fp32"
    phase: str | None = None
    level: int = 0
    stages: tuple[str, ...] = ()
    batch_size: int | None = None
    shapes: tuple[NamedShape, ...] = ()
    layers: tuple[str, ...] = ()
    layer_type: str | None = None
    param: str = ""
    seed: int = 0
    threads: int | None = None
    debug: bool = False


def parse_shape(text: str) -> NamedShape:
    name, _, dims = text.rpartition("=")
    if not re.fullmatch(r"\s*\d{1,10}(\s*[xX×,]\s*\d{1,10})*\s*", dims):
        raise click.BadParameter(f"expected NAME=1x3x224x224 or 1x3x224x224, not {text!r}")
    return name or None, tuple(map(int, re.findall(r"\d+", dims)))


json_option = click.option("--json", "json_path", metavar="FILE", help="Write a JSON report; - is standard output.")

_REQUEST_OPTIONS = [
    click.argument("model", required=False),
    click.option("--model", "model_flag", hidden=True),
    click.option("--gpu", type=click.IntRange(min=0), metavar="ID", help="Run on this GPU instead of the CPU."),
    click.option(
        "--precision",
        type=click.Choice(["fp32", "tf32", "bf16", "fp16", "fp64"], case_sensitive=False),
        default="fp32",
        show_default=True,
    ),
    click.option("--phase", type=click.Choice(["TRAIN", "TEST"], case_sensitive=False), metavar="TRAIN|TEST"),
    click.option("--level", type=click.IntRange(-(2**31), 2**31 - 1), default=0, metavar="N", help="The net's level."),
    click.option("--stage", "stages", multiple=True, metavar="NAME", help="The net's stages; repeat, or use commas."),
    click.option("--batch-size", type=_COUNT, metavar="N", help="Override the first axis of the inputs."),
    click.option(
        "--shape",
        "shapes",
        type=parse_shape,
        multiple=True,
        metavar="[NAME=]1x3x224x224",
        help="The shape of an input, or of a data layer's top in place of its data. Repeatable.",
    ),
    click.option("--layer", "layers", multiple=True, metavar="NAME", help="Only these layers. Repeatable; globs work."),
    click.option("--type", "layer_type", metavar="TYPE", help="One layer with no file; give --shape for each bottom."),
    click.option("--param", default="", metavar="TEXT", help="That layer's parameters, as in a prototxt."),
    click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed of all random values."),
    click.option("--threads", type=_COUNT, metavar="N", help="CPU threads.  [default: the usable cores]"),
    click.option("--debug", is_flag=True, help="Wait for the GPU after every launch, and show tracebacks."),
]


def request_options(handler: Handler) -> Handler:
    """Add the options of a Request, and pass them to the command as one."""

    @functools.wraps(handler)
    def with_request(model_flag: str | None, **options: Any) -> None:
        if model_flag and options["model"]:
            raise click.UsageError("Give the model once.")
        options["model"] = options["model"] or model_flag
        options["stages"] = tuple(stage for text in options["stages"] for stage in text.split(",") if stage)
        request = Request(**{field.name: options.pop(field.name) for field in dataclasses.fields(Request)})
        if request.model and request.layer_type:
            raise click.UsageError("Give a MODEL or --type, not both.")
        if request.param and not request.layer_type:
            raise click.UsageError("--param needs --type.")
        handler(request, **options)

    return functools.reduce(lambda command, option: option(command), reversed(_REQUEST_OPTIONS), with_request)

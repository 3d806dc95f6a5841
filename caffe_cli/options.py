"""The command-line options that several commands share, and `Request`, which holds their values."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

Handler = Callable[..., None]
Option = Callable[[Handler], Handler]
NamedShape = tuple[str | None, tuple[int, ...]]

SWEPT = ("batch_size", "precision", "threads")  # the options for which `time` takes lists

_COUNT = click.IntRange(1, 2**31 - 1)
_PRECISION = click.Choice(["fp32", "tf32", "bf16", "fp16", "fp64"], case_sensitive=False)
_FORMATS = {
    "json": "a JSON report",
    "csv": "the rows as CSV",
    "markdown": "the tables as Markdown",
    "html": "an HTML page with charts",
    "trace": "a timeline for Perfetto",
}


@dataclass(frozen=True)
class Request:
    """Which net or layers to run, and how."""

    model: str | None = None
    gpu: int | None = None
    precision: str = "fp32"
    phase: str | None = None
    level: int | None = None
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


def parse_gpus(text: str) -> list[int]:
    """The GPUs' numbers, or an empty list for "all"."""
    if not re.fullmatch(r"all|\s*\d{1,9}(\s*,\s*\d{1,9})*\s*", text):
        raise click.BadParameter(f"expected a GPU's number, several such as 0,1, or all, not {text!r}")
    return [] if text == "all" else [int(gpu) for gpu in text.split(",")]


def parse_percent(text: str) -> float:
    percent = float(text.strip().removesuffix("%"))
    if not 0 <= percent <= 1e6:
        raise click.BadParameter(f"expected a percentage such as 10, not {text!r}")
    return percent


def _stage_names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(stage for text in texts for stage in text.split(",") if stage)


class _List(click.ParamType):  # type: ignore[type-arg]  # It is generic only in the newest click.
    """Comma-separated values, without repeats."""

    name = "list"

    def __init__(self, item: "click.ParamType[Any]") -> None:
        self.item = item

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(self.item.convert(word.strip(), param, ctx) for word in value.split(",")))


class _OptionWithoutRange(click.Option):
    """Leaves bounds such as [1<=x<=2147483647] out of --help. The error for a value outside them still gives them."""

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra


def option(*flags: str, **attributes: Any) -> Option:
    return click.option(*flags, cls=_OptionWithoutRange, **attributes)


def _combined(*options: Option) -> Option:
    """One decorator that adds all the options, in this order."""
    return lambda handler: functools.reduce(lambda command, decorate: decorate(command), reversed(options), handler)


def _report_option(name: str) -> Option:
    return option(f"--{name}", f"{name}_path", metavar="FILE", help=f"Write {_FORMATS[name]} (- for stdout).")


json_option = _report_option("json")
gpu_option = option("--gpu", type=click.IntRange(min=0), metavar="ID", help="Run on this GPU instead of the CPU.")
seed_option = option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seed for all random values.")
debug_option = option("--debug", is_flag=True, help="Show tracebacks, and name the layer behind a GPU fault (slower).")
overwrite_option = option("--overwrite", is_flag=True, help="Replace the output if it exists.")
_RULES = "the layers' include and exclude rules"
_STAGE_HELP = f"A stage for {_RULES}. Repeat it, or use commas."
state_options = _combined(
    option("--level", type=click.IntRange(-(2**31), 2**31 - 1), metavar="N", help=f"The level for {_RULES}."),
    option("--stage", "stages", multiple=True, callback=_stage_names, metavar="NAME", help=_STAGE_HELP),
)


def shape_option(meaning: str) -> Option:
    return option("--shape", "shapes", type=parse_shape, multiple=True, metavar="[NAME=]1x3x224x224", help=meaning)


def precision_option(lists: bool = False) -> Option:
    meaning = f"The number type: {', '.join(_PRECISION.choices)}.  [default: fp32]"
    return _swept_option("--precision", _PRECISION, "NAME", lists, default="fp32", help=meaning)


def threads_option(lists: bool = False) -> Option:
    meaning = "The number of CPU threads.  [default: the usable cores, or OMP_NUM_THREADS if fewer]"
    return _swept_option("--threads", _COUNT, "N", lists, help=meaning)


def batch_size_option(lists: bool = False) -> Option:
    return _swept_option("--batch-size", _COUNT, "N", lists, help="Use this batch size instead of the net's own.")


def _swept_option(flag: str, item: "click.ParamType[Any]", metavar: str, lists: bool, **more: Any) -> Option:
    return option(flag, type=_List(item) if lists else item, metavar=f"{metavar},..." if lists else metavar, **more)


_STREAMS_HELP = "Keep N passes in flight, each with a net and a thread of its own."
streams_option = _swept_option("--streams", click.IntRange(1, 1024), "N", lists=True, help=_STREAMS_HELP)
solver_options = _combined(
    option("--gpu", "gpus", type=parse_gpus, metavar="ID", help="Run on this GPU. `train` also takes 0,1 or all."),
    state_options,
    precision_option(),
    threads_option(),
    option("--log-dir", metavar="FOLDER", help="Also write the log to a new file in this folder."),
    debug_option,
)


def report_options(*formats: str) -> Option:
    """Add an option for each report format. The command gets `paths`, which maps the chosen formats to their files."""

    def decorate(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def with_paths(*arguments: Any, **options: Any) -> None:
            paths = {name: path for name in formats if (path := options.pop(f"{name}_path"))}
            handler(*arguments, paths=paths, **options)

        return _combined(*map(_report_option, formats))(with_paths)

    return decorate


def selection_options(*orders: str) -> Option:
    return _combined(
        option("--sort", type=click.Choice(orders), help="Sort the rows by this, largest first."),
        option("--top", type=_COUNT, metavar="N", help=f"Show only the N largest rows, by {orders[0]} or by --sort."),
    )


def request_options(handler: Handler) -> Handler:
    """Add the options that make up a Request, and pass that Request to the command as its first argument."""

    @functools.wraps(handler)
    def with_request(**options: Any) -> None:
        handler(_take_request(options), **options)

    return _request_options(lists=False)(with_request)


def sweep_options(handler: Handler) -> Handler:
    """Add the options that make up a Request, of which some take lists. `take_requests` reads them."""
    return _request_options(lists=True)(handler)


def take_requests(options: dict[str, Any]) -> list[Request]:
    """Remove the values of `sweep_options` from `options`, and return a Request for each combination."""
    lists = [options[name] or [None] for name in SWEPT]
    request = _take_request(options)
    choices = (dict[str, Any](zip(SWEPT, values, strict=True)) for values in itertools.product(*lists))
    return [dataclasses.replace(request, **choice) for choice in choices]


def given_once(name: str, argument: str | None, flag: str | None) -> str:
    """The file that was given either as an argument or, as Caffe has it, with a flag such as --model."""
    if bool(argument) == bool(flag):
        raise click.UsageError(f"Give one {name} file, either as an argument or with --{name}.")
    return str(argument or flag)


def _take_request(options: dict[str, Any]) -> Request:
    """Remove a Request's fields from `options`, and return them as a Request."""
    if model_flag := options.pop("model_flag"):
        options["model"] = given_once("model", options["model"], model_flag)
    request = Request(**{field.name: options.pop(field.name) for field in dataclasses.fields(Request)})
    if request.model and request.layer_type:
        raise click.UsageError("Give a MODEL or --type, not both.")
    if request.param and not request.layer_type:
        raise click.UsageError("--param needs --type.")
    return request


def _request_options(lists: bool) -> Option:
    phases = click.Choice(["TRAIN", "TEST"], case_sensitive=False)
    return _combined(
        click.argument("model", required=False),
        option("--model", "model_flag", hidden=True),
        gpu_option,
        precision_option(lists),
        option("--phase", type=phases, metavar="TRAIN|TEST", help="Use the layers of this phase."),
        state_options,
        batch_size_option(lists),
        shape_option("Set an input's shape. For a data layer's top, random values then replace the data. Repeatable."),
        option("--layer", "layers", multiple=True, metavar="NAME", help="Only this layer. Repeatable; globs work."),
        option("--type", "layer_type", metavar="TYPE", help="One layer instead of a MODEL; give --shape per bottom."),
        option("--param", default="", metavar="TEXT", help="The --type layer's parameters, in prototxt syntax."),
        seed_option,
        threads_option(lists),
        debug_option,
    )

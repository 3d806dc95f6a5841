"""Where a report goes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from caffe_cli.terminal import console
from caffe_prototxt.errors import CaffeError, located, require
from caffe_prototxt.files import replacing

if TYPE_CHECKING:
    from rich.console import RenderableType

Document = dict[str, Any]
Draw = Callable[[Document], Iterable["RenderableType"]]
Writer = Callable[[Document], str]

SCHEMA = 1
STANDARD_OUTPUT = "-"


def check_destination(json_path: str | None, *inputs: str | None) -> None:
    check_destinations({"json": json_path} if json_path else {}, *inputs)


def check_destinations(paths: Mapping[str, str], *inputs: str | None) -> None:
    """Refuse before the work what could not be saved after it, or would destroy one of its inputs."""
    taken: dict[Path | str, str] = {}
    for form, given in paths.items():
        path = Path(given).resolve()
        other = taken.setdefault(given if given == STANDARD_OUTPUT else path, form)
        require(other == form, f"--{other} and --{form} would both write to {given}")
        if given != STANDARD_OUTPUT:
            with located(given):
                require(path.parent.is_dir(), "its folder does not exist")
                require(
                    path.is_file() or not path.exists(), f"this is not a regular file; --{form} - is standard output"
                )
                require(
                    path not in {Path(each).resolve() for each in inputs if each}, "the report would replace an input"
                )
                require(
                    path.suffix not in (".prototxt", ".caffemodel"), f"--{form} takes the name of the report to write"
                )


def runs_of(document: Document) -> list[Document]:
    """A sweep holds several reports. Any other report is its own only run."""
    return document.get("runs", [document])


def of_runs(runs: list[Document]) -> Document:
    return runs[0] if len(runs) == 1 else {"schema": SCHEMA, "runs": runs}


def as_json(document: Document) -> str:
    return json.dumps(document, indent=1) + "\n"


def publish(document: Document, draw: Draw, json_path: str | None) -> None:
    publish_all(document, draw, [(json_path, as_json)] if json_path else [])


def publish_all(document: Document, draw: Draw, reports: Iterable[tuple[str, Writer]]) -> None:
    """Draw the document, unless a report takes its place on standard output, and save each report at its path."""
    texts = {path: write(document) for path, write in reports}
    try:
        with printing():
            if STANDARD_OUTPUT in texts:
                click.echo(texts.pop(STANDARD_OUTPUT).encode(), nl=False)
            else:
                output = console()
                for piece in draw(document):
                    output.print(piece)
    finally:  # A pager may have closed the pipe.
        for path, text in texts.items():
            with located(path), replacing(path) as temporary:
                temporary.write_bytes(text.encode())


@contextmanager
def printing() -> Iterator[None]:
    """Standard output may be a file on a full disk. A closed pipe is left to click, which ends quietly."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        with suppress(OSError):  # Left open, it would be flushed again at exit, with a second message.
            sys.stdout.close()
        raise CaffeError(f"standard output: {error.strerror}") from error

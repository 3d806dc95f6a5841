"""What all JSON reports have in common, and writing them safely to files and to standard output."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from caffe_cli.terminal import console, printable
from caffe_prototxt.errors import CaffeError, located, require
from caffe_prototxt.files import replacing

if TYPE_CHECKING:
    from rich.console import RenderableType

Document = dict[str, Any]
Draw = Callable[[Document], Iterable["RenderableType"]]
Writer = Callable[[Document], str]

SCHEMA = 1
STANDARD_OUTPUT = "-"


def check_output(path: str, overwrite: bool) -> None:
    """Refuse, before the work, an output of a data tool that could not be saved after it."""
    with located(path):
        require(overwrite or not os.path.lexists(path), "it exists; pass --overwrite to replace it")
        require(Path(path).resolve().parent.is_dir(), "its folder does not exist")


def check_destination(json_path: str | None, *inputs: str | None) -> None:
    check_destinations({"json": json_path} if json_path else {}, *inputs)


def check_destinations(paths: Mapping[str, str], *inputs: str | None) -> None:
    """Refuse, before the work, a report that could not be saved after it or that would replace one of the `inputs`."""
    taken: dict[Path | str, str] = {}
    for flag, given in paths.items():
        path = Path(given).resolve()
        other = taken.setdefault(given if given == STANDARD_OUTPUT else path, flag)
        require(other == flag, f"--{other} and --{flag} would both write to {given}")
        if given == STANDARD_OUTPUT:
            continue
        with located(given):
            require(path.parent.is_dir(), "its folder does not exist")
            require(path.is_file() or not path.exists(), f"this is not a regular file; --{flag} - is standard output")
            require(path not in (Path(each).resolve() for each in inputs if each), "the report would replace an input")
            require(path.suffix not in (".prototxt", ".caffemodel"), f"--{flag} takes the name of the report to write")


def runs_of(document: Document) -> list[Document]:
    """The reports in a document: several for a sweep, and otherwise just the document itself."""
    return document.get("runs", [document])


def of_runs(runs: list[Document]) -> Document:
    return runs[0] if len(runs) == 1 else {"schema": SCHEMA, "runs": runs}


def median(summary: Document | None) -> float:
    return summary["median"] if summary else 0.0


def step_ms(step: Document) -> float:
    return median(step["forward_ms"]) + median(step["backward_ms"])


def as_json(document: Document) -> str:
    return json.dumps(document, indent=1) + "\n"


def publish(document: Document, draw: Draw, json_path: str | None) -> None:
    publish_all(document, draw, [(json_path, as_json)] if json_path else [])


def publish_all(document: Document, draw: Draw, reports: Iterable[tuple[str, Writer]]) -> None:
    """Draw the document, unless a report takes its place on standard output, and save each report at its path."""
    texts = {path: write(document) for path, write in reports}
    try:
        with _printing():
            if STANDARD_OUTPUT in texts:
                click.echo(texts.pop(STANDARD_OUTPUT).encode(), nl=False)
            else:
                output = console()
                for piece in draw(document):
                    output.print(piece)
    finally:  # The files are saved even if a pager has closed the pipe.
        for path, text in texts.items():
            write_file(path, text.encode())


def write_file(path: str | Path, content: bytes) -> None:
    """Replace the file atomically, so that an error leaves its old content."""
    with located(path), replacing(path) as temporary:
        temporary.write_bytes(content)


def print_lines(*lines: str) -> None:
    with _printing():
        click.echo("\n".join(map(printable, lines)))


@contextmanager
def _printing() -> Iterator[None]:
    """Turn a failed write to standard output, as on a full disk, into a CaffeError. Click handles a closed pipe."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        with suppress(OSError):  # Left open, it would be flushed again at exit, with a second message.
            sys.stdout.close()
        raise CaffeError(f"standard output: {error.strerror}") from error

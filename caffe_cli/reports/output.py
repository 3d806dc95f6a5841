"""Where a report goes."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from caffe_cli.terminal import console
from caffe_prototxt.errors import located, require
from caffe_prototxt.files import replacing

if TYPE_CHECKING:
    from rich.console import RenderableType

Document = dict[str, Any]

SCHEMA = 1
STANDARD_OUTPUT = "-"


def check_destination(json_path: str | None, *inputs: str | None) -> None:
    """Refuse before the work what could not be saved after it, or would destroy one of its inputs."""
    if json_path and json_path != STANDARD_OUTPUT:
        path = Path(json_path).resolve()
        with located(json_path):
            require(path.parent.is_dir(), "its folder does not exist")
            require(path.is_file() or not path.exists(), "this is not a regular file; --json - is standard output")
            require(path not in {Path(each).resolve() for each in inputs if each}, "the report would replace an input")
            require(path.suffix not in (".prototxt", ".caffemodel"), "--json takes the name of the report to write")


def publish(document: Document, draw: Callable[[Document], Iterable["RenderableType"]], json_path: str | None) -> None:
    if json_path == STANDARD_OUTPUT:
        click.echo(json.dumps(document, indent=1))
        return
    output = console()
    for piece in draw(document):
        output.print(piece)
    if json_path:
        with located(json_path), replacing(json_path) as path:
            path.write_text(json.dumps(document, indent=1) + "\n")

"""Protobuf's text format, with errors that point at the mistake."""

import re
from pathlib import Path
from typing import BinaryIO, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from caffe_prototxt import schema
from caffe_prototxt.errors import CaffeError, StrPath, located, require, suggestion

M = TypeVar("M", bound=Message)

MAX_TEXT_BYTES = 256 << 20
_EXCERPT = 50  # characters shown on each side of a mistake


def read_text(path: StrPath) -> str:
    with located(path), Path(path).open("rb") as file:
        return decode_text(file)


def decode_text(file: BinaryIO) -> str:
    content = file.read(MAX_TEXT_BYTES + 1)
    require(len(content) <= MAX_TEXT_BYTES, f"a text file may hold {MAX_TEXT_BYTES >> 20} MiB at most")
    return content.decode("utf-8-sig", errors="replace")


def parse_text(text: str, message: M, source: StrPath) -> M:
    """Fill `message` from `text`. Errors name `source`, the line and the column."""
    try:
        return text_format.Parse(text, message)
    except text_format.ParseError as error:
        raise CaffeError(_explain(error, text, source)) from None


def _explain(error: text_format.ParseError, text: str, source: StrPath) -> str:
    line_number, column = error.GetLine(), error.GetColumn()
    if line_number is None or column is None:
        return f"{source}: {error}"
    line = text.split("\n")[line_number - 1]
    cause = str(error).removeprefix(f"{line_number}:{column} : ").removeprefix(f"'{line}': ")
    start = max(column - 1 - _EXCERPT, 0)
    excerpt = line[start : column + _EXCERPT].replace("\t", " ").rstrip()
    pointer = " " * (column - 1 - start) + "^"
    return f"{source}:{line_number}:{column}: {_reword(cause, excerpt)}\n  {excerpt}\n  {pointer}"


def _reword(cause: str, excerpt: str) -> str:
    if unknown := re.match(r'Message type "caffe\.(\w+)" has no field named "(\w{1,80})"', cause):
        owner, field = unknown.groups()
        fields = schema.DESCRIPTOR.message_types_by_name[owner].fields_by_name
        return f"{owner} has no field '{field}'{suggestion(field, fields)}"
    if re.search("[“”‘’]", excerpt):
        return 'strings need straight quotes ("), not typographic ones'
    if "\\" in excerpt and "escape" in cause:
        return "a backslash starts an escape; write paths with forward slashes"
    if "LayerType" in cause and re.search(r"""type\s*:\s*["']""", excerpt):
        return "a quoted type belongs in a 'layer' block; 'layers' is the older syntax"
    return cause[:200]

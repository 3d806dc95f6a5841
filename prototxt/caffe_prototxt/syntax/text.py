"""Text files, and messages from their text."""

from io import BufferedReader, BytesIO, TextIOWrapper
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import Message

from caffe_prototxt.errors import StrPath, located, require
from caffe_prototxt.file_types import HEAD_BYTES, refuse_wrong_file_type
from caffe_prototxt.strings import KEEP_BYTES, as_path
from caffe_prototxt.syntax.parser import Parser, Unknown
from caffe_prototxt.syntax.unsupported import refuse

M = TypeVar("M", bound=Message)

MAX_TEXT_BYTES = 256 << 20
_PIECE_BYTES = 1 << 20


def read_text(path: StrPath) -> str:
    with located(path), Path(as_path(path)).open("rb") as file:
        refuse_wrong_file_type(file.peek(HEAD_BYTES))
        return decode_text(file)


def decode_text(file: BufferedReader) -> str:
    content = BytesIO()
    while piece := file.read(_PIECE_BYTES):  # A pipe has no size to ask for.
        content.write(piece)
        require(content.tell() <= MAX_TEXT_BYTES, f"a text file may hold {MAX_TEXT_BYTES >> 20} MiB at most")
    content.seek(0)
    return TextIOWrapper(content, "utf-8-sig", errors=KEEP_BYTES).read()


def parse_text(text: str, message: M, source: StrPath) -> M:
    """Fill `message` from `text`. Errors name `source`, the line and the column."""
    with located(source):
        refuse(each.finding for each in parse_known(text, message, source))
    return message


def parse_known(text: str, message: Message, source: StrPath) -> list[Unknown]:
    """Fill `message` with what the schema knows, and return the rest."""
    parser = Parser(text, source)
    parser.fill(message)
    return parser.unknown

"""Just enough of protobuf's binary format to find and write large arrays in a file without copying them."""

import mmap
from collections.abc import Iterator
from pathlib import Path

from caffe_prototxt.errors import CaffeError, StrPath
from caffe_prototxt.strings import as_path

Pieces = list[bytes | memoryview]  # a serialized message, in pieces to be written one after another

MAX_MESSAGE_BYTES = 2**31 - 1

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_BROKEN = "this is not one of Caffe's binary files, or it is cut short"


def mapped(path: StrPath) -> memoryview:
    with Path(as_path(path)).open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.peek(1) else b"")


def fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes, in the order stored."""
    position = 0
    while position < len(message):
        key, start = varint(message, position)
        number, kind = key >> 3, key & 7
        if kind == _LENGTH_DELIMITED:
            length, start = varint(message, start)
            position = start + length
        elif kind == _VARINT:
            _, position = varint(message, start)
        elif kind in _FIXED_SIZES:
            position = start + _FIXED_SIZES[kind]
        else:
            raise CaffeError(_BROKEN)
        if number == 0:
            raise CaffeError(_BROKEN)
        if position > len(message):
            raise CaffeError(f"{_BROKEN}: at least {position - len(message):,} bytes are missing")
        yield number, message[start:position]


def varint(content: memoryview, position: int = 0) -> tuple[int, int]:
    """The number that starts at `position`, and where it ends."""
    value = 0
    for index, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise CaffeError(_BROKEN)


def framed(number: int, content: Pieces) -> Pieces:
    """The field of this number that holds a message, a string or packed numbers."""
    return [_as_varint(number << 3 | _LENGTH_DELIMITED) + _as_varint(sum(map(len, content))), *content]


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)

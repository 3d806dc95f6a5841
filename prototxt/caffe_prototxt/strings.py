"""Caffe's strings are bytes in any encoding, but protobuf for Python takes only Unicode, without surrogates.

So a byte that is not UTF-8 is kept as a private-use character, U+EF80 to U+EFFF, until it names a file or is saved.
"""

import codecs
import os
import re
import sys

from caffe_prototxt.errors import StrPath

KEEP_BYTES = "caffe_keep_bytes"  # for the `errors` argument of decoding

_PRIVATE_USE = 0xEF00
_SURROGATES = {_PRIVATE_USE + byte: 0xDC00 + byte for byte in range(0x80, 0x100)}
_ESCAPE = re.compile(
    rb"""\\(?: (?P<letter>[abfnrtv\\?'"]) | (?P<octal>[0-7]{1,3}) | x(?P<hex>[0-9a-fA-F]{1,2})
    | u(?P<pair>[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})
    | (?P<unicode>u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}) | )""",
    re.VERBOSE,
)
_CONTROLS = bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v")


def _keep_byte(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(_PRIVATE_USE + error.object[error.start]), error.start + 1


codecs.register_error(KEEP_BYTES, _keep_byte)


def as_text(content: bytes) -> str:
    return content.decode(errors=KEEP_BYTES)


def as_bytes(text: str) -> bytes:
    return as_path(text).encode(errors="surrogateescape")


def as_path(text: StrPath) -> str:
    """The string with its non-UTF-8 bytes as surrogate escapes, which is how Python represents file names."""
    text = os.fspath(text)
    return text if text.isascii() else text.translate(_SURROGATES)


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot send commands to the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def unescape(literal: str) -> bytes:
    """What stands between quotes, as protobuf's C++ parser reads it. An unknown escape raises ValueError."""
    return _ESCAPE.sub(_escaped_bytes, as_bytes(literal))


def _escaped_bytes(escape: re.Match[bytes]) -> bytes:
    match escape.lastgroup:
        case "letter":
            return escape["letter"].translate(_CONTROLS)
        case "octal":
            return bytes([int(escape["octal"], 8) % 256])
        case "hex":
            return bytes([int(escape["hex"], 16)])
        case "pair":
            return bytes.fromhex(escape["pair"].decode().replace("\\u", "")).decode("utf-16-be").encode()
        case "unicode" if (code := int(escape["unicode"][1:], 16)) <= sys.maxunicode:
            return chr(code).encode(errors="surrogatepass")
    raise ValueError("unknown escape")

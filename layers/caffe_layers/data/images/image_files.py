"""Opening an image file with Pillow, which gets only the parts that hold pixels.

Pillow refuses a whole file for a flaw in a comment or a profile, and obeys an orientation in XMP. OpenCV does neither.
"""

import contextlib
import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)  # a marker, and the length that follows it
_APP0, _APP1, _APP14, _START_OF_SCAN = 0xE0, 0xE1, 0xEE, 0xDA
_PNG_START = b"\x89PNG\r\n\x1a\n"
_SRGB_GAMMA = 0.45455
_TIFF_STARTS, _EXIF_START = (b"II*\0", b"MM\0*"), b"Exif\0\0"
_ORIENTATION_TAG, _XMP_TAG, _TEXT_TAGS = 274, 700, (270, 271, 272, 305, 306, 33432)
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageFile(NamedTuple):
    content: bytes
    exif: bytes = b""
    gamma: float = 1.0  # from a PNG's gAMA or sRGB chunk
    ends_early: bool = False

    def open(self) -> Image.Image:
        """Read the header. Pillow decodes the pixels when they are first used."""
        return Image.open(io.BytesIO(self.content))


class _Entry(NamedTuple):
    """An entry of a TIFF's image file directory (IFD). EXIF data has the same format."""

    position: int
    tag: int
    length: int
    offset: int  # of a value that is longer than four bytes
    short: int  # the first two bytes of `offset`, read as a 16-bit value


def without_metadata(content: bytes) -> ImageFile:
    if content.startswith(_JPEG_START):
        return _jpeg(content)
    if content.startswith(_PNG_START):
        return _png(content)
    return _tiff(content) if content.startswith(_TIFF_STARTS) else ImageFile(content)


def upright(image: Image.Image, exif: bytes) -> Image.Image:
    transposition = _TRANSPOSITIONS.get(_orientation(exif.removeprefix(_EXIF_START)))
    return image if transposition is None else image.transpose(transposition)


def _orientation(exif: bytes) -> int:
    """Like OpenCV, this ignores the types that entries claim, and gives up at a text that lies outside the data."""
    for entry in _entries(exif):
        if entry.tag == _ORIENTATION_TAG:
            return entry.short
        if entry.tag in _TEXT_TAGS and entry.length > 4 and entry.offset + entry.length > len(exif):
            break
    return 1


def _entries(tiff: bytes) -> Iterator[_Entry]:
    """The entries of the first IFD, up to where the data is truncated."""
    order = "<" if tiff.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        for position in range(start + 2, start + 2 + 12 * count, 12):
            tag, length, offset = struct.unpack_from(f"{order}H2xII", tiff, position)
            yield _Entry(position, tag, length, offset, *struct.unpack_from(f"{order}H", tiff, position + 8))


def _tiff(content: bytes) -> ImageFile:
    for entry in _entries(content):
        if entry.tag == _XMP_TAG:  # Renumber it as a private tag, which readers ignore.
            return ImageFile(b"\xfe\xfe".join([content[: entry.position], content[entry.position + 2 :]]))
    return ImageFile(content)


def _jpeg(content: bytes) -> ImageFile:
    kept, exif, end = [_JPEG_START], b"", len(_JPEG_START)
    while segment := _JPEG_SEGMENT.search(content, end):
        marker, start, end = segment[1][0], segment.start(), segment.start(2) + int.from_bytes(segment[2])
        if marker == _START_OF_SCAN:
            # libjpeg itself supplies the end marker when it reads a file that lacks one.
            whole = b"".join([*kept, memoryview(content)[start:], _JPEG_END])
            return ImageFile(whole, exif, ends_early=content.rfind(_JPEG_END, start) < 0)
        body = content[segment.end() : end]
        names_color_space = marker in (_APP0, _APP14) and len(body) >= 12  # JFIF's and Adobe's segments
        if marker < _APP0 or names_color_space:
            kept.append(content[start:end])
        elif marker == _APP1 and body.startswith(_EXIF_START):
            exif = exif or body
    raise ValueError("the JPEG ends before its pixels begin")


def _png(content: bytes) -> ImageFile:
    view, end, pixels_began = memoryview(content), len(_PNG_START), False
    kept, ancillary = [view[:end]], dict[bytes, bytes]()
    while end + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, end)
        chunk, end = view[end : end + length + 12], end + length + 12
        if kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND"):
            kept.append(chunk)
            pixels_began |= kind == b"IDAT"
        elif zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]) and (kind == b"eXIf" or not pixels_began):
            ancillary.setdefault(kind, bytes(chunk[8:-4]))
            # Transparency makes a fourth channel only for a palette (colour type 3) and for RGB (2).
            if kind == b"tRNS" and (content[25] == 3 or (content[25], length) == (2, 6)):
                kept.append(chunk)
    gamma = _SRGB_GAMMA if b"sRGB" in ancillary else int.from_bytes(ancillary.get(b"gAMA", b"")[:4]) / 100_000
    return ImageFile(b"".join(kept), ancillary.get(b"eXIf", b""), gamma or 1.0)

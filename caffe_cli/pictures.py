"""The kinds of image file, and writing them."""

from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from caffe_core import Array

# Pillow's names of the formats that OpenCV knows too, by extension.
FORMATS = {
    "bmp": "BMP",
    "jpe": "JPEG",
    "jpeg": "JPEG",
    "jpg": "JPEG",
    "pgm": "PPM",
    "png": "PNG",
    "ppm": "PPM",
    "tif": "TIFF",
    "tiff": "TIFF",
    "webp": "WEBP",
}
_OPENCV_DEFAULTS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "PNG": {"compress_level": 1},
    "WEBP": {"lossless": True},
}


def format_of(path: Path) -> str | None:
    return FORMATS.get(path.suffix[1:].lower())


def as_picture(image: Array) -> Image.Image:
    """From one plane of bytes, or three in BGR order."""
    return Image.merge("RGB" if len(image) == 3 else "L", [Image.fromarray(plane) for plane in image[::-1]])


def save_picture(picture: Image.Image, file: Path | BinaryIO, kind: str) -> None:
    picture.save(file, kind, **_OPENCV_DEFAULTS.get(kind, {}))

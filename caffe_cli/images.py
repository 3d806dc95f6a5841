"""Image file formats, and writing images with OpenCV's default settings, as Caffe's tools do."""

from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from caffe_core import Array

# The formats that both OpenCV and Pillow know, under Pillow's names, with their file extensions.
_EXTENSIONS = {"BMP": "bmp", "JPEG": "jpe jpeg jpg", "PNG": "png", "PPM": "pgm ppm", "TIFF": "tif tiff", "WEBP": "webp"}
FORMATS = {extension: name for name, extensions in _EXTENSIONS.items() for extension in extensions.split()}
_OPENCV_DEFAULTS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "PNG": {"compress_level": 1},
    "WEBP": {"lossless": True},
}


def format_of(path: Path) -> str | None:
    return FORMATS.get(path.suffix[1:].lower())


def to_pillow(image: Array) -> Image.Image:
    """Convert a (channels, height, width) array of bytes, either gray or BGR."""
    return Image.merge("RGB" if len(image) == 3 else "L", [Image.fromarray(plane) for plane in image[::-1]])


def save_image(image: Image.Image, file: Path | BinaryIO, file_format: str) -> None:
    image.save(file, file_format, **_OPENCV_DEFAULTS.get(file_format, {}))

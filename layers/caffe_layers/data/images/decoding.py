"""Decoding and resizing images as Caffe does through OpenCV: (channels, height, width) bytes, in BGR order."""

import logging
import struct

import numpy as np

from caffe_core import Array
from caffe_core.blob import checked_shape
from caffe_prototxt.errors import CaffeError

_ONE = 1 << 11  # OpenCV's fixed-point scale for interpolation weights
# Pillow has no one exception for a damaged file.
_DECODE_ERRORS = (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, OverflowError, struct.error)


def decode_image(content: bytes, color: bool | None, name: str = "an image") -> Array:
    """`color` asks for three channels or for one; None keeps those that the image has. `name` is for warnings."""
    from PIL import Image, UnidentifiedImageError

    from caffe_layers.data.images.image_files import upright, without_metadata
    from caffe_layers.data.images.image_formats import pixels_of

    try:
        file = without_metadata(content)
        image = pixels_of(opened := file.open(), file, grey=color is False)
        if color is not None:
            image = upright(image, file.exif or opened.info.get("exif", b""))
        bands = "L" if image.mode == "L" else "BGRA" if image.mode == "RGBA" and color is None else "BGR"
        planes = [image.tobytes("raw", band) for band in bands] * (3 if color and bands == "L" else 1)
    except (*_DECODE_ERRORS, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise CaffeError(f"cannot decode the image: {cause}") from error
    if file.ends_early:
        logging.getLogger("caffe").warning("%s: the JPEG ends early; any missing part is filled in, as in Caffe", name)
    return np.frombuffer(bytearray().join(planes), np.uint8).reshape(len(planes), image.height, image.width)


def resize_image(image: Array, height: int, width: int) -> Array:
    """Bilinear without antialiasing, in OpenCV's integer arithmetic, so that every byte is the same."""
    if image.shape[1:] == (height, width):
        return image
    checked_shape((len(image), height, width))
    left, right, right_weight = _neighbours(image.shape[2], width)
    upper, lower, lower_weight = _neighbours(image.shape[1], height)

    def blend_row(rows: Array, weight: Array) -> Array:
        lines = image.take(rows, axis=1)
        across = lines.take(left, axis=2) * (_ONE - right_weight) + lines.take(right, axis=2) * right_weight
        return (across >> 4) * weight[:, None] >> 16

    return ((blend_row(upper, _ONE - lower_weight) + blend_row(lower, lower_weight) + 2) >> 2).astype(np.uint8)


def _neighbours(size: int, new_size: int) -> tuple[Array, Array, Array]:
    """For each new pixel: the old ones on both sides of its centre, and the weight of the second."""
    centres = ((np.arange(new_size) + 0.5) * (1 / (new_size / size)) - 0.5).astype(np.float32)
    before = np.floor(centres)
    first, second = (np.clip(index, 0, size - 1).astype(np.intp) for index in (before, before + 1))
    return first, second, np.rint((centres - before) * _ONE).astype(np.int32)

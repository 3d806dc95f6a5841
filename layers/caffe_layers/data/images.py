"""Decoding and resizing images as Caffe does through OpenCV: (channels, height, width) bytes, in BGR order."""

import io

import numpy as np

from caffe_core import Array
from caffe_core.blob import checked_shape
from caffe_prototxt.errors import CaffeError

_ONE = 1 << 11  # OpenCV's fixed-point scale for interpolation weights
DEEP_GREY = ("I;16", "I;16B", "I;16L", "I")  # Pillow's modes for 16 bits; the last is a PGM's


def decode_image(content: bytes, color: bool | None) -> Array:
    """`color` asks for three channels or for one; None keeps those that the image has."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(content))
        if color is None:
            mode = "RGBA" if image.has_transparency_data else Image.getmodebase(image.mode).replace("P", "RGB")
        else:
            mode = "RGB" if color else "L"
            image.draft(mode, None)  # A JPEG's own luminance, which is what OpenCV takes for grey.
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode in DEEP_GREY:  # Pillow would clip, where OpenCV keeps the high byte.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image if image.mode == mode else image.convert(mode)
        planes = bytearray().join(image.tobytes("raw", band) for band in (*mode[:3][::-1], *mode[3:]))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise CaffeError(f"cannot decode the image: {cause}") from error
    return np.frombuffer(planes, np.uint8).reshape(len(mode), image.height, image.width)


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

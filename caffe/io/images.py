"""Images as pycaffe holds them: (height, width, channels) floats from 0 to 1, in RGB order."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from caffe_core import Array
from caffe_prototxt.errors import StrPath, shape_text

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721])  # scikit-image's weights of red, green and blue


def load_image(filename: StrPath | BinaryIO, color: bool = True) -> Array:
    """Three channels, or without `color` one. Alpha is dropped. A file that is no image raises OSError."""
    from PIL import Image

    from caffe_layers.data.images.image_files import upright

    with Image.open(filename) as file:
        file.load()  # A PNG's EXIF may follow its pixels.
        image = upright(file, file.info.get("exif", b""))
        if image.mode.startswith("I"):  # 16 bits of grey
            pixels = np.asarray(image)[..., None].repeat(3, axis=2) / np.float32(65535)
        else:
            pixels = np.asarray(image.convert("RGB")) / np.float32(255)
    return pixels if color else (pixels @ _LUMINANCE).astype(np.float32)[..., None]


def oversample(images: Sequence[Array], crop_dims: Sequence[int]) -> Array:
    """Ten crops of each image: the four corners and the centre, and then those five mirrored."""
    height, width = crop_dims
    crops = []
    for image in images:
        centre = centre_crop(image, crop_dims)
        rows, columns = (np.s_[:height], np.s_[-height:]), (np.s_[:width], np.s_[-width:])
        five = [*(image[row, column] for row in rows for column in columns), centre]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


def centre_crop(image: Array, crop_dims: Sequence[int]) -> Array:
    height, width = crop_dims
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    if min(top, left) < 0:
        raise ValueError(f"cannot crop {height}x{width} from an image of {shape_text(image.shape[:2])}")
    return image[top : top + height, left : left + width]

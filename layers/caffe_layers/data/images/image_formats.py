"""Corrections to Pillow's decoding of each image format, so that the pixels equal OpenCV's.

Each function takes the opened image, its file and whether grey is wanted, and gives 8-bit L, RGB or RGBA.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from caffe_core import Array
from caffe_layers.data.images.image_files import ImageFile

# The weights of red, green and blue in grey, out of 2**15: in OpenCV's decoders, in its cvtColor, and in libpng.
_CODEC_WEIGHTS, _CVTCOLOR_WEIGHTS, _LIBPNG_WEIGHTS = (9798, 19234, 3736), (9798, 19235, 3735), (9797, 19234, 3737)
_PNM_HEADER = re.compile(rb"P([2356])(?:(?:\s|#[^\r\n]*+)++(\d+)){3}\s")  # The last number is the maximum.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _COLOR_MAP, _EXTRA_SAMPLES = 258, 262, 320, 338  # TIFF's tags
_WHITE_IS_ZERO, _UNASSOCIATED_ALPHA = 0, (2,)


def pixels_of(image: Image.Image, file: ImageFile, grey: bool) -> Image.Image:
    weights = _CODEC_WEIGHTS if image.format in _FORMATS else _CVTCOLOR_WEIGHTS
    image = _FORMATS.get(image.format or "", _default)(image, file, grey)
    return _to_grey(image, weights) if grey and image.mode != "L" else image


def _default(image: Image.Image, *_: object) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16 bits, where OpenCV keeps the high byte.
        return _from_array(np.asarray(image) >> 8)
    mode = "RGBA" if image.has_transparency_data else Image.getmodebase(image.mode).replace("P", "RGB")
    return image if image.mode == mode else image.convert(mode)


def _jpeg(image: Image.Image, file: ImageFile, grey: bool) -> Image.Image:
    if image.mode == "CMYK":
        inks = np.asarray(image, np.uint16)
        white = 255 - inks[..., 3:]
        return _from_array(white - (inks[..., :3] * white >> 8))
    if grey:
        image.draft("L", None)  # the luminance that the file stores
    return image


def _png(image: Image.Image, file: ImageFile, grey: bool) -> Image.Image:
    """libpng makes grey itself, and in linear light if the file states a gamma."""
    depth, has_color = file.content[24], file.content[25] & 2
    if not (grey and has_color):
        return _default(image)
    gamma = file.gamma if abs(file.gamma - 1) > 0.05 else 1
    if depth <= 8 and gamma == 1:
        return _to_grey(_default(image), _LIBPNG_WEIGHTS, rounding=False)
    colors, maximum = (_samples_16_bit(file), 65535) if depth == 16 else (np.asarray(_default(image)), 255)
    levels = np.arange(maximum + 1) / maximum
    linear, encoded = (np.rint(maximum * levels**power).astype(np.int32) for power in (1 / gamma, gamma))
    red, green, blue = (colors[..., index] for index in range(3))
    mixed = sum(weight * linear[plane] for weight, plane in zip(_LIBPNG_WEIGHTS, (red, green, blue), strict=True))
    values = np.where((red == green) & (red == blue), red, encoded[(mixed + (1 << 14)) >> 15])
    return _from_array(values >> 8 if depth == 16 else values)


def _pnm(image: Image.Image, file: ImageFile, grey: bool) -> Image.Image:
    """Only samples that are written as text, and have 8 bits at most, are scaled by the file's maximum."""
    if not (header := _PNM_HEADER.match(file.content)):
        return _default(image)
    maximum, is_text, body = int(header[2]), header[1] in b"23", memoryview(file.content)[header.end() :]
    count = image.height * image.width * len(image.getbands())
    if is_text:
        samples = np.array(re.sub(rb"#[^\r\n]*", b"", body).split()[:count], np.int64).clip(0, maximum)
        samples = samples * 255 // maximum if maximum < 256 else samples
    else:
        samples = np.frombuffer(body, np.uint8 if maximum < 256 else ">u2", count)
    return _from_array((samples if maximum < 256 else samples >> 8).reshape(image.height, image.width, -1))


def _bmp(image: Any, file: ImageFile, grey: bool) -> Image.Image:
    """Samples of 5 or 6 bits are shifted up, not scaled."""
    masks = {"BGR;15": (0xF8, 0xF8, 0xF8), "BGR;16": (0xF8, 0xFC, 0xF8)}.get(image.tile[0][3][0])
    return _from_array(np.asarray(image) & masks) if masks else _default(image)


def _tiff(image: Any, file: ImageFile, grey: bool) -> Image.Image:
    """As libtiff's RGBA interface gives it: colours are multiplied by alpha, and their 16 bits are rounded to 8."""
    tags = image.tag_v2
    depth = tags.get(_BITS_PER_SAMPLE, (1,))[0]
    if depth > 16:
        raise ValueError(f"its samples have {depth} bits, and Caffe reads 16 at most")
    if image.mode == "P" and max(tags[_COLOR_MAP]) < 256:  # Some programs write 8 bits for the palette's 16.
        image.putpalette(np.array(tags[_COLOR_MAP], np.uint8).reshape(3, -1).T.tobytes())
    if image.mode.startswith("I") and tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        return _from_array(~np.asarray(image) >> 8)
    if image.mode in ("LA", "La"):
        return image.getchannel(0)
    if image.mode not in ("RGB", "RGBA", "CMYK") or (image.mode, depth) == ("RGB", 8):
        return _default(image)
    samples = (_samples_16_bit(file) + 128) // 257 if depth == 16 else _raw_samples(image).astype(np.int32)
    if image.mode == "CMYK":
        colors = (255 - samples[..., :3]) * (255 - samples[..., 3:]) // 255
        return _from_array(colors).convert("RGBA")
    if tags.get(_EXTRA_SAMPLES) == _UNASSOCIATED_ALPHA:
        samples[..., :3] = (samples[..., :3] * samples[..., 3:] + 127) // 255
    return _from_array(samples)


def _samples_16_bit(file: ImageFile) -> Array:
    """All 16 bits of each colour. Pillow keeps the high byte, so the low one is read in the other byte order."""
    other_order = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}
    high = _raw_samples(file.open())
    low = _raw_samples(file.open(), lambda raw: raw[:-3] + other_order.get(raw[-3:], raw[-3:]))
    return high.astype(np.int32) << 8 | low


def _raw_samples(image: Any, edit: Callable[[str], str] = str) -> Array:
    """The samples, not divided by alpha. `edit` changes the raw mode, Pillow's name for their layout in the file."""
    for index, tile in enumerate(image.tile):
        raw, *others = (tile.args,) if isinstance(tile.args, str) else tile.args
        raw = edit(raw.replace("a", "A"))
        image.tile[index] = tile._replace(args=(raw, *others) if others else raw)
    return np.asarray(image)


def _to_grey(image: Image.Image, weights: tuple[int, int, int], rounding: bool = True) -> Image.Image:
    """Pillow sums in float32, which is exact for these weights."""
    colors = image if image.mode == "RGB" else image.convert("RGB")
    return colors.convert("L", (*(weight / 2**15 for weight in weights), 0 if rounding else -0.5))


def _from_array(samples: Array) -> Image.Image:
    planes = np.atleast_3d(samples.astype(np.uint8, copy=False))
    return Image.fromarray(planes[..., 0] if planes.shape[2] == 1 else planes)


_Decoder = Callable[[Any, ImageFile, bool], Image.Image]
_FORMATS: dict[str, _Decoder] = {"BMP": _bmp, "JPEG": _jpeg, "PNG": _png, "PPM": _pnm, "SUN": _default, "TIFF": _tiff}

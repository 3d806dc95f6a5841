"""Caffe's transform_param: (pixel − mean)·scale, cropped and mirrored.

Images are cropped as bytes, a quarter of the size of floats, and are converted only on the net's device.
"""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.device import device_of
from caffe_core.random import random_bits
from caffe_core.threads import parallel_for
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import TransformationParameter
from caffe_prototxt.weights import read_blob

Images = Sequence[Array] | Array  # each (channels, height, width); one array if they were read in one piece

_CHUNK_VALUES = 1 << 17  # values that a thread transforms at a time, so that they stay in its cache
_MIN_SWAP_BYTES = 1 << 12  # the smallest image for which `_mirrored` gains by swapping bytes


class Transformer:
    def __init__(self, param: TransformationParameter, training: bool) -> None:
        require(not (param.mean_file and param.mean_value), "give mean_file or mean_value, not both")
        require(not (param.force_color and param.force_gray), "give force_color or force_gray, not both")
        self.param, self.random_crop = param, training and param.crop_size > 0
        if param.mean_file:
            mean = read_blob(param.mean_file).data
            self.mean = mean.reshape((1, 1, 1, *mean.shape)[-3:])
        else:
            self.mean = np.array(param.mean_value or [0], np.float32).reshape(-1, 1, 1)
        self._mean_values = Blob((len(param.mean_value), 1, 1))
        self._mean_values.mutable_cpu_data().flat = param.mean_value

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of an image of (channels, height, width) after the transformation."""
        crop, text = self.param.crop_size, shape_text(shape)
        if self.param.mean_file:
            mismatch = f"the mean in {self.param.mean_file} is {shape_text(self.mean.shape)}, but an image is {text}"
            require(self.mean.shape == shape, mismatch)
        else:
            require(len(self.mean) in (1, shape[0]), f"there are {len(self.mean)} mean values, but an image is {text}")
        require(crop <= min(shape[1:]), f"crop_size is {crop}, but an image is only {text}")
        return (shape[0], crop, crop) if crop else shape

    def crops_as_bytes(self, images: Images) -> bool:
        """Whether `crop_and_mirror` can write uint8."""
        return not self.param.mean_file and all(each.dtype == np.uint8 for each in _distinct(images))

    def crop_and_mirror(self, images: Images, out: Array, seed: int, start: int, threads: Executor) -> None:
        """Also subtract the same crop of a mean file. Random choices depend only on `seed` and the record numbers."""
        for shape in {image.shape for image in _distinct(images)}:
            both = f"{shape_text(images[0].shape)} and {shape_text(shape)}"
            require(self.output_shape(shape) == out.shape[1:], f"the images of a batch differ in shape: {both}")
        if isinstance(images, np.ndarray) and not (self.param.crop_size or self.param.mirror):
            out[...] = images
            if self.param.mean_file:
                out -= self.mean
            return
        numbers = np.arange(start, start + len(out)).astype(np.uint32)
        draws = random_bits(seed % 2**32, np.arange(3, dtype=np.uint32)[:, None], numbers).T
        margins = np.array([image.shape[1:] for image in _distinct(images)]) - out.shape[2:]
        corners = draws[:, :2] % (margins + 1) if self.random_crop else np.broadcast_to(margins // 2, (len(out), 2))
        crops = np.column_stack([corners, draws[:, 2] % 2 * self.param.mirror]).tolist()

        def crop_range(indices: slice) -> None:
            for image, pixels, crop in zip(images[indices], out[indices], crops[indices], strict=True):
                pixels[...] = _crop(image, pixels.shape, *crop)
                if self.param.mean_file:
                    pixels -= _crop(self.mean, pixels.shape, *crop)

        parallel_for(crop_range, out, threads)

    def normalize(self, pixels: Array, out: Array, threads: Executor) -> None:
        """Convert the cropped pixels to the net's type, subtract the mean values and scale, on either device."""
        device = device_of(out)
        step = len(out) if device.is_gpu else max(_CHUNK_VALUES // out[0].size, 1)
        mean = self._mean_values.view("data", device) if self.param.mean_value else None

        def normalize_range(indices: slice) -> None:
            for first in range(indices.start, indices.stop, step):
                rows = slice(first, min(first + step, indices.stop))
                target = out[rows]
                target[...] = pixels[rows]
                if mean is not None:
                    target -= mean
                if self.param.scale != 1:
                    target *= np.float32(self.param.scale)

        parallel_for(normalize_range, out, threads)


def _distinct(images: Images) -> Images:
    """Images that cover every shape and dtype in the batch: just the first, if the batch is one array."""
    return images[:1] if isinstance(images, np.ndarray) else images


def _crop(image: Array, shape: Shape, top: int, left: int, mirror: bool) -> Array:
    _, height, width = shape
    if mirror:
        image, left = _mirrored(image), image.shape[2] - left - width
    return image[:, top : top + height, left : left + width]


def _mirrored(image: Array) -> Array:
    """NumPy copies a reversed row byte by byte, but swaps eight bytes in one instruction."""
    if image.itemsize > 1 or image.size % 8 or image.size < _MIN_SWAP_BYTES:
        return image[..., ::-1]
    backwards = image.reshape(-1).view(">u8")[::-1].astype("<u8")
    return backwards.view(np.uint8).reshape(image.shape)[::-1, ::-1]

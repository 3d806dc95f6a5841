"""Caffe's transform_param: (pixel − mean)·scale, cropped and mirrored.

Images are cut while they are still bytes, which are a quarter as much to move, and become floats where the net is.
"""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.device import device_of
from caffe_core.random import random_bits
from caffe_core.threads import in_shares
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import TransformationParameter
from caffe_prototxt.weights import read_blob

Images = Sequence[Array] | Array  # each (channels, height, width); one array if they were read in one piece

_GROUP = 1 << 17  # values that one thread transforms while they are in its cache
_WORTH_SWAPPING = 1 << 12  # bytes in an image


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
        """What becomes of an image of (channels, height, width)."""
        crop, text = self.param.crop_size, shape_text(shape)
        if self.param.mean_file:
            fits = self.mean.shape == shape
            require(
                fits, f"the mean in {self.param.mean_file} is {shape_text(self.mean.shape)}, but an image is {text}"
            )
        else:
            require(len(self.mean) in (1, shape[0]), f"there are {len(self.mean)} mean values, but an image is {text}")
        require(crop <= min(shape[1:]), f"crop_size is {crop}, but an image is only {text}")
        return (shape[0], crop, crop) if crop else shape

    def leaves_bytes(self, images: Images) -> bool:
        """Whether `cut` can write uint8."""
        return not self.param.mean_file and all(each.dtype == np.uint8 for each in _distinct(images))

    def cut(self, images: Images, out: Array, seed: int, start: int, threads: Executor) -> None:
        """Crop and mirror, with a mean file in step. The draws follow from the seed and the records' numbers."""
        for shape in {image.shape for image in _distinct(images)}:
            require(
                self.output_shape(shape) == out.shape[1:],
                f"the images of a batch differ in shape: {shape_text(images[0].shape)} and {shape_text(shape)}",
            )
        if isinstance(images, np.ndarray) and not (self.param.crop_size or self.param.mirror):
            out[...] = images
            if self.param.mean_file:
                out -= self.mean
            return
        numbers = np.arange(start, start + len(out)).astype(np.uint32)
        draws = random_bits(seed % 2**32, np.arange(3, dtype=np.uint32)[:, None], numbers).T
        slack = np.array([image.shape[1:] for image in _distinct(images)]) - out.shape[2:]
        corners = draws[:, :2] % (slack + 1) if self.random_crop else np.broadcast_to(slack // 2, (len(out), 2))
        cuts = np.column_stack([corners, draws[:, 2] % 2 * self.param.mirror]).tolist()

        def cut_some(some: slice) -> None:
            for image, pixels, cut in zip(images[some], out[some], cuts[some], strict=True):
                pixels[...] = _window(image, pixels.shape, *cut)
                if self.param.mean_file:
                    pixels -= _window(self.mean, pixels.shape, *cut)

        in_shares(cut_some, out, threads)

    def finish(self, pixels: Array, out: Array, threads: Executor) -> None:
        """From what `cut` wrote to the net's values, on either device."""
        device = device_of(out)
        group = len(out) if device.is_gpu else max(_GROUP // out[0].size, 1)
        mean = self._mean_values.view("data", device) if self.param.mean_value else None

        def finish_some(some: slice) -> None:
            for first in range(some.start, some.stop, group):
                rows = slice(first, min(first + group, some.stop))
                target = out[rows]
                target[...] = pixels[rows]
                if mean is not None:
                    target -= mean
                if self.param.scale != 1:
                    target *= np.float32(self.param.scale)

        in_shares(finish_some, out, threads)


def _distinct(images: Images) -> Images:
    """Enough of the images to meet every shape and type among them."""
    return images[:1] if isinstance(images, np.ndarray) else images


def _window(image: Array, shape: Shape, top: int, left: int, mirror: bool) -> Array:
    _, height, width = shape
    if mirror:
        image, left = _mirrored(image), image.shape[2] - left - width
    return image[:, top : top + height, left : left + width]


def _mirrored(image: Array) -> Array:
    """NumPy copies a reversed row byte by byte, but swaps eight bytes in one instruction."""
    if image.itemsize > 1 or image.size % 8 or image.size < _WORTH_SWAPPING:
        return image[..., ::-1]
    backwards = image.reshape(-1).view(">u8")[::-1].astype("<u8")
    return backwards.view(np.uint8).reshape(image.shape)[::-1, ::-1]

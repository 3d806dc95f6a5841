"""From image files to a net's values, as Caffe's data layers do it: BGR, resized, cropped, (pixel − mean)·scale."""

import os
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from caffe_cli.inputs.arrays import stored_array
from caffe_cli.inputs.options import InputOptions, Resize, parse_numbers
from caffe_core import Array, Shape
from caffe_core.blob import checked_shape
from caffe_layers.data.images.decoding import decode_image, resize_image
from caffe_prototxt.errors import CaffeError, located, require, shape_text
from caffe_prototxt.schema import TransformationParameter
from caffe_prototxt.strings import as_path
from caffe_prototxt.weights import read_blob


class Region(NamedTuple):
    """The part of an image that the net saw, in the image's pixels."""

    left: float
    top: float
    width: float
    height: float
    step: tuple[float, float] = (1, 1)  # the width and the height of one of the net's pixels


class Scaling:
    """(x − mean)·scale. Each has one value, or one for each channel; the mean may also be an image."""

    def __init__(self, options: InputOptions, defaults: TransformationParameter) -> None:
        file = None if options.mean else defaults.mean_file
        try:
            values = parse_numbers(options.mean) if options.mean else defaults.mean_value
            self.mean = np.array(values or [0], np.float32)
        except click.BadParameter:
            file = options.mean
        if file:
            self.mean = _read_mean(Path(as_path(file)))
        self.scale = np.array(options.scale or [defaults.scale], np.float32)

    def apply(self, batch: Array, mean: Array | None = None) -> Array:
        """`mean` is a part of the mean image, for a batch that was cropped."""
        mean, values = self.mean if mean is None else mean, batch.astype(np.float32)
        if mean.any():
            values -= _aligned(mean, "mean", batch.shape[1:])
        if (self.scale != 1).any():
            values *= _aligned(self.scale, "scale", batch.shape[1:])
        return values


def _read_mean(path: Path) -> Array:
    require(os.path.lexists(path), f"the mean '{path}' is neither a file nor numbers such as 104,117,123")
    if path.suffix.lower() == ".npy":
        mean = np.concatenate(list(stored_array(path, None).pieces(1 << 20)))
    else:
        mean = read_blob(path).data
    require(mean.size and mean.size == np.prod(mean.shape[-3:]), f"{path}: a mean cannot be {shape_text(mean.shape)}")
    per_channel = mean.size == max(mean.shape, default=1) and (mean.ndim < 2 or mean.size <= 4)
    return mean.astype(np.float32).reshape(-1 if per_channel else (1, *mean.shape)[-3:])


def _aligned(values: Array, what: str, item: Shape) -> Array:
    if values.ndim > 1:
        require(values.shape == item, f"the {what} is {shape_text(values.shape)}, but an item is {shape_text(item)}")
        return values
    fits = len(values) == 1 or values.shape == item[:1]
    require(fits, f"the {what} has {len(values)} values, but an item is {shape_text(item)}, channels first")
    return values.reshape(-1, *[1] * (len(item) - 1))


class Preprocessing:
    """By default an image is stretched to the input's size, or to that of a larger mean image and then cropped."""

    def __init__(self, options: InputOptions, scaling: Scaling, name: str, shape: Shape | None) -> None:
        if shape is None:
            raise CaffeError(f"the net does not say how large '{name}' is; add --shape {name}=1x3x224x224 or the like")
        fits = len(shape) == 4 and shape[1] in (1, 3)
        require(fits, f"'{name}' is {shape_text(shape)}, but images need an input of Nx3xHxW or Nx1xHxW")
        self.scaling, self.color, self.size = scaling, shape[1] == 3, (shape[2], shape[3])
        self.rgb, self.crop = options.channel_order == "rgb", options.crop
        self.resize: Resize | None = options.resize
        if scaling.mean.ndim > 1 and not options.resize and scaling.mean.shape[1:] != self.size:
            self.resize, self.crop = scaling.mean.shape[1:], True

    @property
    def sizes_vary(self) -> bool:
        return not self.crop and isinstance(self.resize, int | str)

    @property
    def usual_shape(self) -> Shape:
        """The shape of the batches that `load` returns, unless sizes vary."""
        size = self.resize if isinstance(self.resize, tuple) and not self.crop else self.size
        return (1, 3 if self.color else 1, *size)

    def load(self, path: Path) -> tuple[Array, Region] | CaffeError:
        """A batch of one, or else what is wrong with this image. A mean or scale that does not fit is raised."""
        try:
            with located(path):
                image = decode_image(path.read_bytes(), self.color, str(path))
                old, new = image.shape[1:], checked_shape(self._resized(*image.shape[1:]))
                height, width = self.size if self.crop else new
                top, left = (new[0] - height) // 2, (new[1] - width) // 2
                require(min(top, left) >= 0, f"cannot crop {shape_text(self.size)} from {shape_text(new)}")
                window = np.s_[:, top : top + height, left : left + width]
                pixels, mean = resize_image(image, *new)[window], self.scaling.mean
        except CaffeError as error:
            return CaffeError(str(error))  # without the traceback, which holds the image
        with located(path):
            batch = pixels[None, ::-1] if self.rgb else pixels[None]
            values = self.scaling.apply(batch, mean[window] if mean.shape[1:] == new else None)
        across, down = old[1] / new[1], old[0] / new[0]
        return values, Region(left * across, top * down, width * across, height * down, (across, down))

    def _resized(self, height: int, width: int) -> Shape:
        if isinstance(self.resize, tuple):
            return self.resize
        if isinstance(self.resize, str):
            return height, width
        if not (self.resize or self.crop):
            return self.size
        zoom = self.resize / min(height, width) if self.resize else max(self.size[0] / height, self.size[1] / width)
        return round(height * zoom), round(width * zoom)

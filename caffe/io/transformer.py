"""pycaffe's Transformer."""

from collections.abc import Mapping, Sequence

import numpy as np

from caffe.io.resizing import resize_image
from caffe_core import Array
from caffe_prototxt.errors import shape_text


class Transformer:
    """Turns images into a net's inputs, given the shape of each input by its name.

    The steps, in order: resize, transpose, swap channels, raw scale, subtract the mean, input scale.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: Array) -> Array:
        """From (height, width, channels) to one item of the input. `data` is left as it was."""
        size = self._shape(in_)[2:]
        item = np.array(data, np.float32) if data.shape[:2] == size else resize_image(data, size)
        if in_ in self.transpose:
            item = item.transpose(self.transpose[in_])
        item = item[list(self.channel_swap[in_])] if in_ in self.channel_swap else np.ascontiguousarray(item)
        if in_ in self.raw_scale:
            item *= self.raw_scale[in_]
        if in_ in self.mean:
            item -= self.mean[in_]
        if in_ in self.input_scale:
            item *= self.input_scale[in_]
        return item

    def deprocess(self, in_: str, data: Array) -> Array:
        """Undo all but the resizing, for one item or a batch of one."""
        self._shape(in_)
        image = data.reshape(data.shape[-3:]) / self.input_scale.get(in_, 1)
        image += self.mean.get(in_, 0)
        image /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        return image.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else image.squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) brings the channels to the front."""
        if len(order) != (axes := len(self._shape(in_)) - 1):
            raise ValueError(f"an item of '{in_}' has {axes} axes, and the order names {len(order)}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR."""
        self._require_channels(in_, len(order), "the order")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """A factor before the mean is subtracted: 255 for a net that was trained on bytes."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: Array) -> None:
        """A value for each channel, or an image of (channels, height, width), which is resized to the input."""
        mean, size = np.asarray(mean), self._shape(in_)[2:]
        if not 1 <= mean.ndim <= 3:
            raise ValueError(f"a mean has one to three axes, and this one is {shape_text(mean.shape)}")
        if mean.ndim == 1:
            self._require_channels(in_, len(mean), "the mean")
            mean = mean[:, None, None]
        elif mean.shape[-2:] != size:
            planes = mean.reshape(-1, *mean.shape[-2:])
            if len(planes) > 1:
                self._require_channels(in_, len(planes), "the mean")
            mean = resize_image(planes.transpose(1, 2, 0), size).transpose(2, 0, 1)
        self.mean[in_] = mean

    def set_input_scale(self, in_: str, scale: float) -> None:
        """A factor after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f"'{name}' is not among the inputs, which are {list(self.inputs)}")
        return tuple(self.inputs[name])

    def _require_channels(self, name: str, count: int, what: str) -> None:
        if count != (channels := self._shape(name)[1]):
            raise ValueError(f"'{name}' has {channels} channels, and {what} has {count}")

"""pycaffe's Classifier and Detector: nets that prepare their own images."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from caffe import io
from caffe.io.images import centre_crop
from caffe.net import Net
from caffe_core import Array
from caffe_prototxt.errors import StrPath
from caffe_prototxt.schema import TEST


class _ImageModel(Net):
    """A trained net with a `transformer` for its first input."""

    def _add_transformer(
        self, mean: Array | None, input_scale: float | None, raw_scale: float | None, channel_swap: Sequence[int] | None
    ) -> None:
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)

    def _first_output(self, images: Iterable[Array]) -> Array:
        name = self.inputs[0]
        items = np.array([self.transformer.preprocess(name, image) for image in images])
        return self.forward_all(None, **{name: items})[self.outputs[0]]


class Classifier(_ImageModel):
    """Images are resized to `image_dims`, by default the input's size, and then cropped to the input."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: Sequence[int] | None = None,
        mean: Array | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        self._add_transformer(mean, input_scale, raw_scale, channel_swap)
        self.crop_dims: Array = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims: Array = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Iterable[Array], oversample: bool = True) -> Array:
        """A row of scores for each image: the mean over its ten crops, or else those of its centre."""
        images = [io.resize_image(image, self.image_dims) for image in inputs]
        if not oversample:
            return self._first_output(centre_crop(image, self.crop_dims) for image in images)
        crops = (crop for image in images for crop in io.oversample([image], self.crop_dims))
        return self._first_output(crops).reshape(len(images), 10, -1).mean(axis=1)


class Detector(_ImageModel):
    """R-CNN's classifier of windows. `context_pad` pixels on each side of the input show a window's surroundings."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: Array | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, TEST, weights=pretrained_file)
        self._add_transformer(mean, input_scale, raw_scale, channel_swap)
        self.context_pad = context_pad

    def detect_windows(self, images_windows: Iterable[tuple[StrPath, Iterable[Array]]]) -> list[dict[str, Any]]:
        """The `filename`, `window` and `prediction` of each window, given as (top, left, bottom, right)."""
        found: list[dict[str, Any]] = []
        crops = []
        for filename, windows in images_windows:
            image = io.load_image(filename)
            for window in windows:
                found.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        predictions = self._first_output(crops) if crops else []
        return [each | {"prediction": scores} for each, scores in zip(found, predictions, strict=True)]

    def crop(self, im: Array, window: Array) -> Array:
        """The window of an image. Context that lies outside the image is the mean."""
        start, end = np.reshape(window, (2, 2))
        if not self.context_pad:
            return im[int(start[0]) : int(end[0]), int(start[1]) : int(end[1])]
        name = self.inputs[0]
        shape = self.blobs[name].shape[1:]
        size, half = np.array(shape[1:]), (end - start + 1) / 2
        padded_half = half * size / (size - 2 * self.context_pad)
        wanted = np.round([start + half - padded_half, start + half + padded_half])
        zoom = size / (wanted[1] - wanted[0] + 1)
        first, last = wanted.clip(0, im.shape[:2]).astype(int)
        top, left = corner = np.round((first - wanted[0]) * zoom).astype(int)
        height, width = np.minimum(np.round((last - first + 1) * zoom).astype(int), size - corner)
        crop = self.transformer.deprocess(name, np.zeros(shape, np.float32))
        visible = im[first[0] : last[0], first[1] : last[1]]
        crop[top : top + height, left : left + width] = io.resize_image(visible, (height, width))
        return crop

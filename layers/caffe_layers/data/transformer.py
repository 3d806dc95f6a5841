"""Caffe's transform_param: (pixel − mean)·scale, cropped and mirrored."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from caffe_core import Array, Shape
from caffe_core.random import new_generator
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import TransformationParameter
from caffe_prototxt.weights import read_blob

_GROUP = 1 << 19  # values that one thread transforms while they are in its cache


class Transformer:
    def __init__(self, param: TransformationParameter, training: bool) -> None:
        require(not (param.mean_file and param.mean_value), "give mean_file or mean_value, not both")
        require(not (param.force_color and param.force_gray), "give force_color or force_gray, not both")
        self.param, self.random_crop = param, training and param.crop_size > 0
        self.rng = new_generator()
        if param.mean_file:
            mean = read_blob(param.mean_file).data
            self.mean = mean.reshape((1, 1, 1, *mean.shape)[-3:])
        else:
            self.mean = np.array(param.mean_value or [0], np.float32).reshape(-1, 1, 1)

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

    def apply(self, images: Sequence[Array], out: Array, threads: Executor) -> None:
        for shape in {image.shape for image in images}:
            require(
                self.output_shape(shape) == out.shape[1:],
                f"the images of a batch differ in shape: {shape_text(images[0].shape)} and {shape_text(shape)}",
            )
        height, width = out.shape[2:]
        slack = np.array([image.shape[1:] for image in images]) - (height, width)
        corners = self.rng.integers(slack + 1) if self.random_crop else slack // 2
        steps = self.rng.choice([1, -1], len(out)) if self.param.mirror else np.ones(len(out), int)
        windows = [
            np.s_[:, top : top + height, left : left + width]
            if step > 0
            else np.s_[:, top : top + height, left + width - 1 : left - 1 if left else None : -1]
            for (top, left), step in zip(corners.tolist(), steps.tolist(), strict=True)
        ]
        size = max(_GROUP // out[0].size, 1)

        def transform(start: int) -> None:
            group = slice(start, start + size)
            target = out[group]
            for image, window, pixels in zip(images[group], windows[group], target, strict=True):
                pixels[...] = image[window]
                if self.param.mean_file:
                    pixels -= self.mean[window]
            if self.param.mean_value:
                target -= self.mean
            if self.param.scale != 1:
                target *= np.float32(self.param.scale)

        starts = range(0, len(out), size)
        list((threads.map if len(starts) > 1 else map)(transform, starts))

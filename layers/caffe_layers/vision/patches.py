"""The windows of an (images, channels, *spatial) array, as views: what im2col and col2im are made of."""

import itertools
import math
from typing import Any

from caffe_core import Array, Shape, ops
from caffe_layers.vision.geometry import padded_size


class Patches:
    def __init__(self, xp: Any, window: ops.Window, inputs: Shape, outputs: Shape) -> None:
        """`inputs` and `outputs` are the spatial sizes on the two sides of the window."""
        self.xp, self.window, self.inputs, self.outputs = xp, window, inputs, outputs
        self.taps = math.prod(window.kernel)  # elements in a window
        self.padded = padded_size(inputs, outputs, window)

    def pad(self, x: Array, value: float = 0) -> Array:
        if self.padded == self.inputs:
            return x
        padded = self.xp.full(x.shape[:2] + self.padded, value, x.dtype)
        self.unpad(padded)[...] = x
        return padded

    def zeros(self, like: Array) -> Array:
        """A padded array for `scatter` to add into. `like` ends in the axes (images, channels, *spatial)."""
        return self.xp.zeros(like.shape[-2 - len(self.padded) :][:2] + self.padded, like.dtype)

    def unpad(self, padded: Array) -> Array:
        inside = (slice(pad, pad + size) for pad, size in zip(self.window.pad, self.inputs, strict=True))
        return padded[:, :, *inside]

    def windows(self, padded: Array) -> Array:
        """A view of shape (*kernel, images, channels, *outputs)."""
        steps = padded.strides[2:]
        within = tuple(step * by for step, by in zip(steps, self.window.dilation, strict=True))
        between = tuple(step * by for step, by in zip(steps, self.window.stride, strict=True))
        shape = self.window.kernel + padded.shape[:2] + self.outputs
        return self.xp.lib.stride_tricks.as_strided(padded, shape, within + padded.strides[:2] + between)

    def gather(self, x: Array, padding: float = 0) -> Array:
        """Every window's values, as (taps, images, channels, *outputs)."""
        return self.windows(self.pad(x, padding)).reshape(self.taps, *x.shape[:2], *self.outputs)

    def scatter(self, values: Array, windows: Array) -> None:
        """Add `values` to the elements that `windows`, of the same shape, views."""
        sizes = zip(self.window.span, self.window.stride, self.outputs, strict=True)
        if all(span <= stride or count == 1 for span, stride, count in sizes):
            windows += values
        else:
            # Windows overlap, and one addition must not name an element twice.
            for tap in itertools.product(*map(range, self.window.kernel)):
                windows[tap] += values[tap]

    def spread(self, values: Array) -> Array:
        """The reverse of `gather`: each input element receives the sum over all windows that contain it."""
        padded = self.zeros(values)
        windows = self.windows(padded)
        self.scatter(values.reshape(windows.shape), windows)
        return self.unpad(padded)

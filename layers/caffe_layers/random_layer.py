"""The base of layers that draw random numbers as they run."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.random import new_generator, random_bits
from caffe_layers import Layer


class RandomLayer(Layer):
    """Random numbers are a hash of a seed and a count of passes, both kept in a blob on the device.

    So each replay of a CUDA graph gets new numbers, and backward regenerates them instead of storing them.
    A subclass does its work in `recompute`, which `forward` calls after it has advanced the count.
    """

    def add_counter(self, seed: int = -1) -> None:
        if not self.state:  # SPP gives its own counter to the Pooling layers inside it.
            self.state = [Blob((2,), np.uint32)]
            self.state[0].mutable_cpu_data()[0] = new_generator().integers(2**32) if seed < 0 else seed % 2**32

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        if self.state:
            self.mutable_data(self.state[0])[1:] += 1
        self.recompute(bottom, top)

    def bits(self, shape: Shape) -> Array:
        """This pass's 32 random bits for each element of a shape."""
        counter = self.data(self.state[0])
        index = self.xp.arange(math.prod(shape), dtype=np.uint32)
        return random_bits(counter[:1], counter[1:], index).reshape(shape)

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_layers import Case, Layer, register, shapes_text
from caffe_layers.activation.sigmoid import sigmoid
from caffe_prototxt.errors import require


class Cell:
    """One LSTM step for rows of instances. `gates` holds i, f, o and g side by side; `cont` is a column."""

    def __init__(self, xp: Any, gates: Array, previous: Array, cont: Array) -> None:
        self.xp, self.previous = xp, previous
        size = previous.shape[1]
        sigmoids = sigmoid(gates[:, : 3 * size])
        self.i, self.f, self.o = sigmoids[:, :size], sigmoids[:, size : 2 * size], sigmoids[:, 2 * size :]
        self.g = np.tanh(gates[:, 3 * size :])
        self.forget = cont * self.f
        self.c = self.forget * previous + self.i * self.g
        self.tanh_c = np.tanh(self.c)
        self.h = self.o * self.tanh_c

    def backward(self, dh: Array, dc: Array) -> tuple[Array, Array]:
        """The gradients of the gates and of the previous cell state."""
        i, f, o, g = self.i, self.f, self.o, self.g
        dc = dc + dh * o * (1 - self.tanh_c * self.tanh_c)
        dc_i, dc_f = dc * i, dc * self.forget
        gates = (dc_i * g * (1 - i), dc_f * self.previous * (1 - f), dh * self.h * (1 - o), dc_i * (1 - g * g))
        return self.xp.concatenate(gates, axis=1), dc_f


@register
class LSTMUnit(Layer):
    """One LSTM step: from the cell state, the gates and the continuation flags to the new cell and hidden states."""

    bottoms, tops = (3, 3), (2, 2)
    graded_bottoms = 2
    cases = (Case("", [(1, 4, 3), (1, 4, 12), (1, 4)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        _, instances, size = (*bottom[0], 0, 0, 0)[:3]
        fits = list(bottom) == [(1, instances, size), (1, instances, 4 * size), (1, instances)]
        require(fits, f"the bottoms must be 1xNxD, 1xNx4D and 1xN, and are {shapes_text(bottom)}")
        return [bottom[0]] * 2

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        cell = self.cell(bottom)
        self.set_data(top[0], cell.c)
        self.set_data(top[1], cell.h)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        gates, previous = self.cell(bottom).backward(self.diff(top[1])[0], self.diff(top[0])[0])
        for blob, gradient in itertools.compress(zip(bottom, (previous, gates), strict=False), propagate_down):
            self.set_diff(blob, gradient)

    def cell(self, bottom: Sequence[Blob]) -> Cell:
        return Cell(self.xp, self.data(bottom[1])[0], self.data(bottom[0])[0], self.data(bottom[2]).T)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.random(bottom[2]) > 0.3 if index == 2 else None

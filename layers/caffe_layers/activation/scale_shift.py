"""The base of Power, Exp and Log, which are functions of shift + scale·x."""

import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers.activation.neuron import Neuron
from caffe_prototxt.errors import require
from caffe_prototxt.schema import ExpParameter, LogParameter, PowerParameter


class ScaleShiftNeuron(Neuron):
    needs_positive = False  # The function is defined only where shift + scale·x is positive.

    def read_scale_and_shift(self, param: PowerParameter | ExpParameter | LogParameter) -> None:
        self.scale, self.shift = param.scale, param.shift

    def inner(self, x: Array) -> Array:
        scaled = x if self.scale == 1 else self.scale * x
        return scaled + self.shift if self.shift else scaled

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return (rng.uniform(0.3, 2, bottom[0]) - self.shift) / (self.scale or 1) if self.needs_positive else None


def natural_log_of_base(base: float) -> float:
    require(base == -1 or (base > 0 and base != 1), f"base must be positive and not 1, or -1 for e, not {base:g}")
    return 1 if base == -1 else math.log(base)

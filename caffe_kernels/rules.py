"""The solvers' update rules, each written once: Numba compiles them, NumPy runs them, and they are traced to CUDA.

So they use only operators and NumPy's ufuncs. A rule takes one weight's gradient, its two accumulators (Caffe's
history) and its learning rate, and returns the step to subtract and the new accumulators.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from caffe_core import Array

_ONE = np.float32(1)  # A plain 1 would make Numba compute in float64.
_SMALLEST_NORMAL = np.finfo(np.float32).tiny


class Hyperparameters(NamedTuple):
    """The hyperparameters. Kernels read them from memory, so a recorded update stays valid."""

    rate: Array
    momentum: Array
    square_decay: Array  # Caffe's rms_decay or momentum2
    delta: Array
    l1: Array
    l2: Array
    clip_gradients: Array
    scale: Array  # 1 / iter_size, or less with several ranks
    keep: Array  # 1 leaves the step in the diff, as Caffe does; 0 clears the diff for the next pass


Step: TypeAlias = tuple[Array, Array, Array]


def sgd(gradient: Array, velocity: Array, unused: Array, rate: Array, n: Hyperparameters) -> Step:
    velocity = n.momentum * velocity + rate * gradient
    return velocity, velocity, unused


def nesterov(gradient: Array, velocity: Array, unused: Array, rate: Array, n: Hyperparameters) -> Step:
    ahead = n.momentum * velocity + rate * gradient
    return (_ONE + n.momentum) * ahead - n.momentum * velocity, ahead, unused


def adagrad(gradient: Array, squares: Array, unused: Array, rate: Array, n: Hyperparameters) -> Step:
    squares = squares + gradient * gradient
    return rate * gradient / (np.sqrt(squares) + n.delta), squares, unused


def rmsprop(gradient: Array, square: Array, unused: Array, rate: Array, n: Hyperparameters) -> Step:
    square = blend(square, gradient * gradient, n.square_decay)
    return rate * gradient / (np.sqrt(square) + n.delta), square, unused


def adadelta(gradient: Array, square: Array, step_square: Array, rate: Array, n: Hyperparameters) -> Step:
    square = blend(square, gradient * gradient, n.momentum)
    step = gradient * np.sqrt((step_square + n.delta) / (square + n.delta))
    return rate * step, square, blend(step_square, step * step, n.momentum)


def adam(gradient: Array, mean: Array, square: Array, rate: Array, n: Hyperparameters) -> Step:
    """The rate already includes the bias correction of both averages."""
    mean, square = blend(mean, gradient, n.momentum), blend(square, gradient * gradient, n.square_decay)
    return rate * mean / (np.sqrt(square) + n.delta), mean, square


def blend(old: Array, new: Array, decay: Array) -> Array:
    return decay * old + (_ONE - decay) * new


def flushed(value: Array) -> Array:
    """An accumulator that only decays would settle among the subnormal numbers, on which a CPU crawls."""
    return value * (np.absolute(value) >= _SMALLEST_NORMAL)


def read_hyperparameters(at: Array) -> Hyperparameters:
    return Hyperparameters(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8])


def gradient_scale(squares: Array, n: Hyperparameters) -> Array:
    """What the diffs are multiplied by, given the sum of their squares."""
    return n.scale * np.fmin(n.clip_gradients / np.sqrt(squares), _ONE)


class Rule(NamedTuple):
    step: Callable[[Array, Array, Array, Array, Hyperparameters], Step]
    accumulators: int

    def fused(self) -> Callable[..., tuple[Array, Array, Array, Array]]:
        """The whole update of one weight, with weight decay. It returns the new weight, diff and accumulators."""
        rule = self.step

        def update(
            weight: Array,
            diff: Array,
            first: Array,
            second: Array,
            scale: Array,
            lr_mult: Array,
            decay_mult: Array,
            n: Hyperparameters,
        ) -> tuple[Array, Array, Array, Array]:
            gradient = scale * diff + decay_mult * n.l2 * weight + decay_mult * n.l1 * np.sign(weight)
            step, first, second = rule(gradient, first, second, n.rate * lr_mult, n)
            return weight - step, step * n.keep, flushed(first), flushed(second)

        return update


SGD, NESTEROV, ADAGRAD, RMSPROP = (Rule(step, 1) for step in (sgd, nesterov, adagrad, rmsprop))
ADADELTA, ADAM = Rule(adadelta, 2), Rule(adam, 2)

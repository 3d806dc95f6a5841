"""Measuring the error of a cuDNN engine on random operands, against a slice of the result in float64.

The engines' numerical notes are not enough: one for the gradient of 5×5 filters has no note, and is off by 1e-3.
"""

import itertools
import math

import numpy as np

from caffe_core import Array, cuda
from caffe_kernels.cuda.cudnn.api import Kind
from caffe_kernels.cuda.cudnn.engines import Problem


class AccuracyCheck:
    def __init__(self, problem: Problem) -> None:
        xp, self.kind = cuda.cupy(), problem.kind
        shapes, rng = {"x": problem.x, "w": problem.w, "y": problem.y}, xp.random.default_rng(0)
        self.arrays = {letter: rng.standard_normal(shape, dtype=np.float32) for letter, shape in shapes.items()}
        xp.maximum(self.arrays["x"], 0, out=self.arrays["x"])  # as after a ReLU
        self.exact = _exact(problem, **self.arrays)

    def operands(self, problem: Problem) -> dict[str, Array]:
        """The arrays to run an engine on. The addend and the bias, if the problem has them, are zero."""
        extras = {"z": problem.y} if problem.addend else {}
        extras |= {"b": problem.y[3:]} if problem.bias else {}
        return self.arrays | {letter: cuda.cupy().zeros(shape, np.float32) for letter, shape in extras.items()}

    def error(self, problem: Problem) -> float:
        """The relative L2 error of the result that an engine has left in the arrays."""
        x, w, y = self.arrays.values()
        found = {Kind.FORWARD: y[..., 0], Kind.BACKWARD_DATA: x[..., 0], Kind.BACKWARD_FILTER: w[0]}[self.kind]
        exact = np.maximum(self.exact, 0) if problem.relu else self.exact
        error = math.sqrt(float(((found - exact) ** 2).sum()) / (float((exact**2).sum()) or 1))
        return math.inf if math.isnan(error) else error


def _exact(problem: Problem, x: Array, w: Array, y: Array) -> Array:
    """In float64: the first channel of y or of x, or the first filter, whichever the problem computes."""
    xp, window = cuda.cupy(), problem.window
    (images, height, width, channels), (top, left) = x.shape, window.pad
    depth, outputs = w.shape[3], len(w) * w.shape[3] // channels  # of the first group
    backward = problem.kind == Kind.BACKWARD_DATA
    padded = xp.zeros((images, height + 2 * top, width + 2 * left, 1 if backward else depth))
    inside = padded[:, top : top + height, left : left + width]
    if not backward:
        inside[...] = x[..., :depth]
    first_y, first_w = xp.zeros(y.shape[:3]), xp.zeros(w.shape[1:])
    for r, s in itertools.product(*map(range, window.kernel)):
        strided = padded[:, r * window.dilation[0] :: window.stride[0], s * window.dilation[1] :: window.stride[1]]
        tapped = strided[:, : y.shape[1], : y.shape[2]]
        if backward:
            tapped += (y[..., :outputs] * w[:outputs, r, s, 0].astype(np.float64)).sum(axis=3, keepdims=True)
        elif problem.kind == Kind.FORWARD:
            first_y += (tapped * w[0, r, s]).sum(axis=3)
        else:
            first_w[r, s] = (tapped * y[..., :1]).sum(axis=0).sum(axis=(0, 1))
    return inside[..., 0] if backward else first_y if problem.kind == Kind.FORWARD else first_w

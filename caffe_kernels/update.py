"""What both back ends need to update all of a solver's parameters in one launch, and the same update in NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffe_core import Array, Device
from caffe_core.synced_memory import address
from caffe_kernels.rules import Hyperparameters, Rule, gradient_scale, read_hyperparameters

PIECE = 1 << 13  # weights that one thread, or one block of threads, updates at a time


class ParamArrays(NamedTuple):
    """One parameter's flat arrays. `first` and `second` are its history, and are the same if the rule has only one."""

    data: Array
    diff: Array
    first: Array
    second: Array
    lr_mult: float
    decay_mult: float

    @property
    def arrays(self) -> list[Array]:
        return [self.data, self.diff, self.first, self.second]


class Pieces(NamedTuple):
    """All the parameters cut up evenly, so that one launch serves them. Each table has a row for each piece."""

    places: Array  # int64: the addresses of a ParamArrays's four arrays, and the count
    multipliers: Array  # float32: lr_mult and decay_mult


def cut(learners: Sequence[ParamArrays]) -> Pieces:
    places, multipliers = [], []
    for learner in learners:
        starts = np.arange(0, learner.data.size, PIECE, dtype=np.int64)
        addresses = [address(array) + 4 * starts for array in learner.arrays]
        places.append(np.column_stack([*addresses, np.minimum(learner.data.size - starts, PIECE)]))
        multipliers += [(learner.lr_mult, learner.decay_mult)] * len(starts)
    return Pieces(np.concatenate(places), np.array(multipliers, np.float32))


def update_plainly(rule: Rule, learners: Sequence[ParamArrays], numbers: Array, clips: bool) -> None:
    """The update in NumPy or CuPy, for float64 and as the kernels' judge."""
    n, update = read_hyperparameters(numbers), rule.fused()
    counted = (learner.diff for learner in learners if clips and learner.lr_mult)
    scale = gradient_scale(sum(((diff * diff).sum() for diff in counted), 0 * n.scale), n)
    for learner in learners:
        results = update(*learner.arrays, scale, learner.lr_mult, learner.decay_mult, n)
        for array, result in zip(learner.arrays[: 2 + rule.accumulators], results, strict=False):
            array[...] = result


class HyperparametersOnDevice:
    """The rule's hyperparameters in device memory. Each is written by a fill, which unlike a copy does not wait."""

    def __init__(self, device: Device, dtype: np.dtype[np.generic]) -> None:
        self.array = device.xp.zeros(len(Hyperparameters._fields), dtype)
        self._written = Hyperparameters(*[0.0] * len(Hyperparameters._fields))

    def write(self, numbers: Hyperparameters) -> None:
        for index, (new, old) in enumerate(zip(numbers, self._written, strict=True)):
            if new != old:
                self.array[index : index + 1].fill(float(new))
        self._written = numbers

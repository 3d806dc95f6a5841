"""A Python layer alone, on inputs that it accepts, with a forward pass that can be repeated."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from caffe import Net
from caffe_cli.checking.gradient_check import PRIOR_DIFF
from caffe_cli.checking.python_layers.state import checkpoint, random_generators
from caffe_core import Array, Blob
from caffe_prototxt.errors import CaffeError, require

Range = tuple[float, float]

_ENOUGH_VALUES = 24  # to cover a range; a smaller bottom takes several draws


class Harness:
    """Runs the last layer of a net. Exceptions in the user's code arrive as CaffeError."""

    def __init__(self, net: Net, seed: int) -> None:
        self.node, self.layer = net.graph.nodes[-1], net.graph.nodes[-1].layer
        self.bottom = [net.blobs[value.name] for value in self.node.bottoms]
        self.top = [net.blobs[value.name] for value in self.node.tops]
        smallest = max(self.bottom[0].count, 1) if self.bottom else _ENOUGH_VALUES
        self.draws = min(math.ceil(_ENOUGH_VALUES / smallest), 8)
        self.count = 0  # of the outputs
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        self._generators = random_generators()
        self.rng = np.random.default_rng(seed)  # It is made after `random_generators`, so it is never rewound.
        for index, blob in enumerate(self.layer.blobs):  # Stay near the layer's own values, which it accepts.
            own, sampled = blob.cpu_data(), self.layer.sample_param(index, self.rng)
            blob.data[...] = np.where(own, own * self.rng.uniform(0.5, 0.9, blob.shape), sampled)
        self._reset = self._rewind = self._checkpoint()

    def prepare(self, values: Range, labels: Collection[int]) -> Array:
        """Fill the bottoms, those in `labels` with integers, and return the outputs."""
        self._reset()
        for _ in range(4 * self.draws - 2):  # Repeats rule out luck, and give a stateful layer some history.
            self._rewind = self._checkpoint()
            for index, blob in enumerate(self.bottom):
                blob.data[...] = self._labels(index) if index in labels else self._uniform(values, blob)
            outputs = self._run()
            require(np.isfinite(outputs).all(), "its outputs are not finite")
        self.count = outputs.size
        return outputs

    def load(self, bottoms: Sequence[Array], params: Sequence[Array]) -> Array:
        """Use these values in place of random ones, and return the outputs."""
        for blob, values in zip([*self.bottom, *self.layer.blobs], [*bottoms, *params], strict=True):
            blob.data[...] = values
        self._rewind = self._checkpoint()
        self.count = (outputs := self._run()).size
        return outputs

    def forward(self, point: Mapping[Blob, Array] | None = None) -> Array:
        """`point` has new values for some bottoms and parameters."""
        self._rewind()
        for blob, values in (point or {}).items():
            blob.data[...] = values
        return self._run()

    def outputs_at(self, point: Mapping[Blob, Array]) -> Array:
        """As `forward`, but NaN if the layer refuses the values."""
        try:
            outputs = self.forward(point)
        except CaffeError:
            outputs = np.empty(0)
        return outputs if outputs.size == self.count else np.full(self.count, math.nan)

    def updated_params(self) -> set[int]:
        self._rewind()
        before = [blob.cpu_data().copy() for blob in self.layer.blobs]
        self._run()
        return {index for index, blob in enumerate(self.layer.blobs) if (blob.cpu_data() != before[index]).any()}

    def perturbed(self, blob: Blob, shift: Array) -> Array:
        """The outputs with a bottom or a parameter shifted: NaN if the layer refuses that."""
        self._rewind()
        original = blob.cpu_data().copy()
        outputs = self.outputs_at({blob: original + shift})
        blob.data[...] = original
        return outputs

    def backward(
        self, weights: Array, propagate_down: Sequence[bool], point: Mapping[Blob, Array] | None = None
    ) -> None:
        self.forward(point)
        for blob in self.layer.blobs:
            blob.diff[...] = PRIOR_DIFF
        for blob, share in zip(self.top, np.split(weights, np.cumsum([top.count for top in self.top])), strict=False):
            blob.diff[...] = share.reshape(blob.shape)
        self.layer.backward(self.top, propagate_down, self.bottom)

    def _uniform(self, values: Range, blob: Blob) -> Array:
        """Random values in the range, but away from zero and from its ends, where many functions have poles."""
        low, high = values
        if low == -high:
            return self._uniform((0, high), blob) * self.rng.choice([-1, 1], blob.shape)
        return low + (high - low) * self.rng.uniform(0.02, 0.98, blob.shape)

    def _labels(self, index: int) -> Array:
        """One-hot rows or class numbers, for scores in the first bottom, or else zeros and ones."""
        scores, own = self.bottom[0], self.bottom[index]
        classes = scores.shape[1] if len(scores.shape) > 1 and index == 1 else 1
        if classes > 1 and own.shape == scores.shape:
            draws = self.rng.random(own.shape)
            return draws == draws.max(axis=1, keepdims=True)
        return self.rng.integers(classes if own.count * classes == scores.count > own.count else 2, size=own.shape)

    def _run(self) -> Array:
        self.layer.forward(self.bottom, self.top)
        return np.concatenate([np.empty(0), *(blob.cpu_data().ravel() for blob in self.top)])

    def _checkpoint(self) -> Callable[[], None]:
        return checkpoint(self.layer.public, self._generators)

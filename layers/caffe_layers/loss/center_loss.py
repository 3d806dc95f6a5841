import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.blob import canonical_axis
from caffe_layers import Case, register, shapes_text
from caffe_layers.indexing import Indexing
from caffe_prototxt.errors import require


@register
class CenterLoss(Indexing):
    """Σ(x − centre[label])² / 2N, with a learned centre for each of `num_output` classes.

    A centre's diff is the paper's update, not a gradient: Σ(centre − x) / (1 + its samples), without the loss weight.
    """

    bottoms = (2, 2)
    graded_bottoms = 1
    is_loss = True
    diffs_are_gradients = False
    cases = (Case("num_output: 4", [(6, 5), (6,)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        param = self.spec.center_loss_param
        require(param.num_output > 0, "num_output must be given and be at least 1")
        require(canonical_axis(param.axis, bottom[0]) == 1, "axis must be 1")
        self.add_param((param.num_output, math.prod(bottom[0][1:])), param.center_filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        (features, labels), size = bottom, self.blobs[0].shape[1]
        fits = features[:1] == (math.prod(labels),) and math.prod(features[1:]) == size
        require(fits, f"it needs {size} features and a label for each image, not {shapes_text(bottom)}")
        return [()]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        errors = self.errors(bottom)
        self.set_data(top[0], (errors * errors).sum() / (2 * len(errors)))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        errors, labels = self.errors(bottom), self.data(bottom[1]).reshape(-1)
        if self.learns(0):
            samples = (self.xp.trunc(labels)[:, None] == self.xp.trunc(labels)).sum(axis=1, keepdims=True)
            self.add_to_rows(self.mutable_diff(self.blobs[0]), labels, -errors / (1 + samples).astype(self.dtype))
        if propagate_down[0]:
            self.set_diff(bottom[0], errors * (self.diff(top[0]) / len(errors)))

    def errors(self, bottom: Sequence[Blob]) -> Array:
        x = self.data(bottom[0]).reshape(bottom[1].count, -1)
        self.take_rows(self.data(self.blobs[0]), self.data(bottom[1]), centres := self.xp.empty_like(x))
        return x - centres

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(self.blobs[0].shape[0], size=bottom[1]) if index == 1 else None

"""What the layers that compare class scores with labels share."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.blob import canonical_axis
from caffe_layers import around_axis
from caffe_layers.indexing import Indexing
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import AccuracyParameter, LossParameter

Normalization: TypeAlias = "LossParameter.NormalizationMode.ValueType"
LOG_THRESHOLD = 1e-20  # Caffe's floor under a probability whose logarithm it takes


def ignored_label(param: LossParameter | AccuracyParameter) -> int | None:
    return param.ignore_label if param.HasField("ignore_label") else None


def fixed_divisor(param: LossParameter, terms: Shape, default: Normalization) -> float | None:
    """The normalizer for loss terms of this shape, or None if it is the number of labels that are not ignored."""
    if param.HasField("normalization"):
        mode = param.normalization
    elif param.HasField("normalize"):
        mode = param.VALID if param.normalize else param.BATCH_SIZE
    else:
        mode = default
    if mode == param.VALID:
        return None
    fixed = max(param.pre_fixed_normalizer, 1)
    return {param.FULL: math.prod(terms), param.BATCH_SIZE: terms[0], param.NONE: 1, param.PRE_FIXED: fixed}[mode]


def loss_divisor(param: LossParameter, valid: Array, default: Normalization) -> Array:
    """The loss's normalizer. `valid` marks the terms whose labels are not ignored."""
    return fixed_divisor(param, valid.shape, default) or np.maximum(valid.sum(), 1)


class Classification(Indexing):
    """Scores are seen as (outer, classes, inner) around `axis`, and labels as (outer, 1, inner)."""

    bottoms = (2, 2)
    graded_bottoms = graded_tops = 1
    axis = 1
    ignored: int | None = None

    def around_classes(self, scores: Shape) -> tuple[int, int, int]:
        return around_axis(scores, canonical_axis(self.axis, scores))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        outer, _, inner = self.around_classes(bottom[0])
        mismatch = f"scores of shape {shape_text(bottom[0])} need {outer * inner} labels, not {shape_text(bottom[1])}"
        require(math.prod(bottom[1]) == outer * inner, mismatch)
        return [()]

    def scores(self, bottom: Sequence[Blob]) -> Array:
        return self.data(bottom[0]).reshape(self.around_classes(bottom[0].shape))

    def labels(self, bottom: Sequence[Blob]) -> tuple[Array, Array]:
        """The labels, and a mask of those that are not ignored."""
        outer, classes, inner = self.around_classes(bottom[0].shape)
        return self.indices(self.data(bottom[1]).reshape(outer, 1, inner), classes, self.ignored)

    def label_indices(self, labels: Array, classes: int) -> Array:
        """The flat index, among all the scores, of the score of each label's class."""
        outer, _, inner = labels.shape
        return (labels + self.xp.arange(0, outer * classes, classes)[:, None, None]) * inner + self.xp.arange(inner)

    def one_hot(self, labels: Array, scores: Array) -> Array:
        return labels.astype(np.int32) == self.xp.arange(scores.shape[1], dtype=np.int32)[:, None]

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(self.around_classes(bottom[0])[1], size=bottom[1]) if index == 1 else None


class ImageClassification(Classification):
    """One label for each image, all of whose values are its scores."""

    def around_classes(self, scores: Shape) -> tuple[int, int, int]:
        require(scores, "the scores need a batch axis")
        return scores[0], math.prod(scores[1:]), 1

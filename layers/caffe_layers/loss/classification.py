"""What the layers that compare class scores with labels share."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from caffe_core import Array, Blob, Shape
from caffe_core.blob import canonical_axis
from caffe_layers.labels import Indexing
from caffe_layers.layer import around_axis
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import AccuracyParameter, LossParameter

Normalization: TypeAlias = "LossParameter.NormalizationMode.ValueType"
LOWEST_LOGGED = 1e-20  # Caffe's floor under a probability whose logarithm it takes


def ignored_label(param: LossParameter | AccuracyParameter) -> int | None:
    return param.ignore_label if param.HasField("ignore_label") else None


def fixed_divisor(param: LossParameter, terms: Shape, default: Normalization) -> float | None:
    """What a loss divides by, at least 1, or None for the number of terms that count. The batch's axis is first."""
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


def loss_divisor(param: LossParameter, counted: Array, default: Normalization) -> Array:
    """`counted` marks the terms that count."""
    return fixed_divisor(param, counted.shape, default) or np.maximum(counted.sum(), 1)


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
        require(
            math.prod(bottom[1]) == outer * inner,
            f"scores of shape {shape_text(bottom[0])} need {outer * inner} labels, not {shape_text(bottom[1])}",
        )
        return [()]

    def scores(self, bottom: Sequence[Blob]) -> Array:
        return self.data(bottom[0]).reshape(self.around_classes(bottom[0].shape))

    def labels(self, bottom: Sequence[Blob]) -> tuple[Array, Array]:
        """The labels, and a mask of those that count."""
        outer, classes, inner = self.around_classes(bottom[0].shape)
        return self.indices(self.data(bottom[1]).reshape(outer, 1, inner), classes, self.ignored)

    def places(self, labels: Array, classes: int) -> Array:
        """Where the labels' own scores are among all the scores."""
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

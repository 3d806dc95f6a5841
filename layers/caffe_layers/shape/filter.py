import itertools
import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_set
from caffe_layers import MANY, Case, Layer, register, shapes_text
from caffe_prototxt.errors import require


@register
class Filter(Layer):
    """The images of each bottom for which the last bottom is not zero."""

    bottoms, tops = (2, MANY), (1, MANY)
    on_host = True  # The selector's values decide the tops' shapes.
    cases = (Case("", [(6, 3, 2), (6,), (6, 1)], tops=2),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        *sources, selector = bottom
        require(len(sources) == len(self.spec.top), "it needs one top for each bottom but the last")
        fits = selector and math.prod(selector[1:]) == 1 and all(shape[:1] == selector[:1] for shape in sources)
        require(fits, f"the last bottom must hold one value for each image of the others: {shapes_text(bottom)}")
        return sources

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.reshape([blob.shape for blob in bottom])
        chosen = self.chosen(bottom)
        for source, target in zip(bottom, top, strict=False):
            target.reshape(len(chosen), *source.shape[1:])
            self.set_data(target, self.data(source)[chosen])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        chosen = self.chosen(bottom)
        for source, target in itertools.compress(zip(bottom, top, strict=False), propagate_down):
            dx = self.mutable_diff(source)
            caffe_set(0, dx)
            dx[chosen] = self.diff(target)

    def chosen(self, bottom: Sequence[Blob]) -> Array:
        return self.xp.flatnonzero(self.data(bottom[-1]))

    def can_propagate(self, index: int) -> bool:
        return index < len(self.spec.top)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.permutation(bottom[-1][0]) % 2 == 0 if index == len(bottom) - 1 else None

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_set
from caffe_layers import Case, register, shapes_text
from caffe_layers.indexing import Indexing
from caffe_prototxt.errors import require


@register
class BatchReindex(Indexing):
    """The images of the first bottom that the second one lists, in its order."""

    bottoms = (2, 2)
    graded_bottoms = 1
    index_name = "index"
    cases = (Case("", [(4, 3, 2), (7,)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require(bottom[0] and len(bottom[1]) == 1, f"it needs a batch and a list of indices, not {shapes_text(bottom)}")
        return [bottom[1] + bottom[0][1:]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.take_rows(self.data(bottom[0]), self.data(bottom[1]), self.mutable_data(top[0]))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        dx = self.mutable_diff(bottom[0])
        caffe_set(0, dx)
        self.add_to_rows(dx, self.data(bottom[1]), self.diff(top[0]))

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(bottom[0][0], size=bottom[1]) if index == 1 else None

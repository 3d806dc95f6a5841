from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, register
from caffe_layers.indexing import Indexing
from caffe_prototxt.errors import require


@register
class Embed(Indexing):
    """Replaces each index with that row of the weights, plus a bias."""

    index_name = "index"
    graded_bottoms = 0
    cases = (Case("input_dim: 7 num_output: 4", [(3, 5)]), Case("input_dim: 3 num_output: 2 bias_term: false", [(9,)]))

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        param = self.spec.embed_param
        require(param.input_dim and param.num_output, "input_dim and num_output must be given and be at least 1")
        self.rows, self.outputs = param.input_dim, param.num_output
        self.add_param((self.rows, self.outputs), param.weight_filler)
        if param.bias_term:
            self.add_param((self.outputs,), param.bias_filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [(*bottom[0], self.outputs)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        y = self.mutable_data(top[0])
        self.take_rows(self.data(self.blobs[0]), self.data(bottom[0]), y)
        if len(self.blobs) > 1:
            y += self.data(self.blobs[1])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        dy = self.diff(top[0]).reshape(-1, self.outputs)
        if self.learns(0):
            self.add_to_rows(self.mutable_diff(self.blobs[0]), self.data(bottom[0]), dy)
        if self.learns(1):
            self.add_diff(self.blobs[1], dy.sum(axis=0))

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.integers(self.rows, size=bottom[0])

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Gather(self.state[0], self.param(0), self.optional_param(1))

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.recurrent.recurrent import Recurrent, States


@register
class RNN(Recurrent):
    """h = tanh(W·x + b + U·h), time first. The output is tanh(V·h + c), with V and c as the last parameters."""

    gates, state_count = 1, 1
    cases = (
        Case("num_output: 4", [(5, 3, 2, 3), (5, 3)]),
        Case("num_output: 3 expose_hidden: true", [(4, 2, 5), (4, 2), (2, 6), (1, 2, 3)], tops=2),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        self.add_param((self.outputs, self.outputs), self.spec.recurrent_param.weight_filler)
        self.add_param((self.outputs,), self.spec.recurrent_param.bias_filler)

    def step(self, gates: Array, states: States, cont: Array) -> tuple[Array, States]:
        hidden = np.tanh(gates)
        return hidden, [hidden]

    def step_backward(self, cell: Array, gradients: States) -> tuple[Array, States]:
        return gradients[0] * (1 - cell * cell), []

    def output(self, hidden: Array) -> Array:
        return np.tanh(self.project(-2, hidden) + self.data(self.blobs[-1]))

    def output_backward(self, hidden: Array, y: Array, dy: Array) -> Array:
        gradient = dy * (1 - y * y)
        self.project_backward(-2, hidden, gradient, None)
        if self.learns(-1):
            self.add_diff(self.blobs[-1], gradient.sum(axis=0))
        return self.matmul(gradient, self.data(self.blobs[-2]))

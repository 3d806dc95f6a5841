"""The base of RNN and LSTM."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_copy, caffe_gemm, caffe_mul
from caffe_layers import Layer, shapes_text
from caffe_prototxt.errors import require

States = list[Array]  # the hidden state first, each (instances, outputs)


class Unrolled(NamedTuple):
    fed_back: Array  # (steps, instances, outputs): the hidden state that each step read, times cont
    hidden: Array  # the hidden state that each step wrote
    cells: list[Any]
    final: States


class Recurrent(Layer):
    """Bottoms: x (steps, instances, ...), cont (steps, instances), a static input if any, the states if exposed.

    A state carries over from the last pass where cont is 1, and is forgotten where it is 0.
    Parameters: the input's weights, the bias, the static input's weights if any, the hidden state's weights.
    """

    bottoms, tops = (2, 5), (1, 3)
    param_field = "recurrent_param"
    gates: ClassVar[int]
    state_count: ClassVar[int]

    def step(self, gates: Array, states: States, cont: Array) -> tuple[Any, States]:
        """Whatever `step_backward` needs, and the next states."""
        raise NotImplementedError

    def step_backward(self, cell: Any, gradients: States) -> tuple[Array, States]:
        """From the next states' gradients, those of the gates and of the previous states after the first."""
        raise NotImplementedError

    def output(self, hidden: Array) -> Array:
        return hidden

    def output_backward(self, hidden: Array, y: Array, dy: Array) -> Array:
        return dy

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.recurrent_param
        self.outputs = param.num_output
        self.exposed = self.state_count if param.expose_hidden else 0  # the number of states among the bottoms
        require(self.outputs > 0, "num_output must be given and be at least 1")
        self.inputs = len(bottom) - self.exposed  # x, cont and the static input
        fits = self.inputs in (2, 3) and len(self.spec.top) == 1 + self.exposed
        require(fits, f"it takes {2 + self.exposed} or {3 + self.exposed} bottoms and {1 + self.exposed} tops")
        width = self.gates * self.outputs
        self.add_param((width, math.prod(bottom[0][2:])), param.weight_filler)
        self.add_param((width,), param.bias_filler)
        if self.inputs == 3:
            self.add_param((width, math.prod(bottom[2][1:])), param.weight_filler)
        self.add_param((width, self.outputs), param.weight_filler)
        self.slots: dict[int, int] = {}  # for each batch size: the index in `state` of the blob with its carried states

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        x, cont = bottom[:2]
        wanted = [len(x) > 1, cont == x[:2], math.prod(x[2:]) == self.blobs[0].shape[1]]
        if self.inputs == 3:
            wanted += [bottom[2][:1] == x[1:2], math.prod(bottom[2][1:]) == self.blobs[2].shape[1]]
        state = (1, *x[1:2], self.outputs)
        wanted += [shape == state for shape in bottom[self.inputs :]]
        size = self.blobs[0].shape[1]
        require(all(wanted), f"the bottoms {shapes_text(bottom)} do not fit TxNx{size} inputs and TxN flags")
        if not self.exposed and x[1] not in self.slots:
            self.slots[x[1]] = len(self.state)
            self.state.append(Blob((2, self.state_count, *state[1:]), self.dtype))  # before the pass, and after it
        return [(*x[:2], self.outputs), *[state] * self.exposed]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        if not self.exposed:
            before, after = self.carried(bottom)
            caffe_copy(after, before)
        self.recompute(bottom, top)

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        run = self.unroll(bottom)
        self.set_data(top[0], self.output(self.rows(run.hidden)))
        targets = [self.mutable_data(blob) for blob in top[1:]] if self.exposed else self.carried(bottom)[1]
        for state, target in zip(run.final, targets, strict=True):
            caffe_copy(state, target)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        xp, run, cont = self.xp, self.unroll(bottom), self.data(bottom[1])[..., None]
        y, dy = self.rows(self.data(top[0])), self.rows(self.diff(top[0]))
        from_output = self.output_backward(self.rows(run.hidden), y, dy).reshape(run.hidden.shape)
        gradients = [self.diff(blob)[0] for blob in top[1:]] or [xp.zeros_like(state) for state in run.final]
        gates = xp.empty((*cont.shape[:2], self.gates * self.outputs), self.dtype)
        for t in reversed(range(len(gates))):
            gates[t], others = self.step_backward(run.cells[t], [gradients[0] + from_output[t], *gradients[1:]])
            gradients = [self.matmul(gates[t], self.data(self.blobs[self.inputs])) * cont[t], *others]
        first_states = zip(bottom[self.inputs :], gradients, strict=False)
        for blob, gradient in itertools.compress(first_states, propagate_down[self.inputs :]):
            self.set_diff(blob, gradient)
        self.project_backward(self.inputs, self.rows(run.fed_back), self.rows(gates), None)
        for index in range(0, self.inputs, 2):  # x and the static input, whose weights have the same indices
            gradient = gates.sum(axis=0) if index else self.rows(gates)
            x = self.data(bottom[index]).reshape(len(gradient), -1)
            self.project_backward(index, x, gradient, bottom[index] if propagate_down[index] else None)
        if self.learns(1):
            self.add_diff(self.blobs[1], self.rows(gates).sum(axis=0))

    def unroll(self, bottom: Sequence[Blob]) -> Unrolled:
        cont = self.data(bottom[1])[..., None]
        steps, instances, _ = cont.shape
        input_gates = self.project(0, self.data(bottom[0]).reshape(steps * instances, -1)).reshape(steps, instances, -1)
        input_gates += self.data(self.blobs[1])
        if self.inputs == 3:
            input_gates += self.project(2, self.data(bottom[2]).reshape(instances, -1))
        states = [self.data(blob)[0] for blob in bottom[self.inputs :]] or list(self.carried(bottom)[0])
        fed_back, hidden = self.xp.empty((2, steps, instances, self.outputs), self.dtype)
        cells = []
        for t in range(steps):
            caffe_mul(states[0], cont[t], fed_back[t])
            cell, states = self.step(input_gates[t] + self.project(self.inputs, fed_back[t]), states, cont[t])
            cells.append(cell)
            hidden[t] = states[0]
        return Unrolled(fed_back, hidden, cells, states)

    def project(self, index: int, x: Array) -> Array:
        return self.matmul(x, self.data(self.blobs[index]), trans_b=True)

    def project_backward(self, index: int, x: Array, dy: Array, bottom: Blob | None) -> None:
        if self.learns(index):
            caffe_gemm(True, False, 1, dy, x, 1, self.mutable_diff(self.blobs[index]))
        if bottom:
            self.set_diff(bottom, self.matmul(dy, self.data(self.blobs[index])))

    def rows(self, array: Array) -> Array:
        return array.reshape(-1, array.shape[-1])

    def carried(self, bottom: Sequence[Blob]) -> Array:
        return self.mutable_data(self.state[self.slots[bottom[1].shape[1]]])

    def can_propagate(self, index: int) -> bool:
        return index != 1

    def macs(self, bottom: Sequence[Shape]) -> int:
        matrices = [blob.count for blob in self.blobs if blob.num_axes == 2]
        static = matrices.pop(1) if self.inputs == 3 else 0
        return math.prod(bottom[1]) * sum(matrices) + bottom[1][1] * static

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.random(bottom[1]) > 0.3 if index == 1 else None

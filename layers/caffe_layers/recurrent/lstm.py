from collections.abc import Sequence

from caffe_core import Array, Shape, ops
from caffe_layers import Case, register
from caffe_layers.recurrent.lstm_unit import Cell
from caffe_layers.recurrent.recurrent import Recurrent, States


@register
class LSTM(Recurrent):
    """Long short-term memory, time first, with the gates i, f, o and g. Its states are h and c."""

    gates, state_count = 4, 2
    cases = (
        Case("num_output: 4", [(5, 3, 2, 3), (5, 3)]),
        Case("num_output: 37", [(3, 9, 20), (3, 9)]),
        Case("num_output: 3 expose_hidden: true", [(4, 2, 5), (4, 2), (2, 6), (1, 2, 3), (1, 2, 3)], tops=3),
    )

    def step(self, gates: Array, states: States, cont: Array) -> tuple[Cell, States]:
        cell = Cell(self.xp, gates, states[1], cont)
        return cell, [cell.h, cell.c]

    def step_backward(self, cell: Cell, gradients: States) -> tuple[Array, States]:
        gates, previous = cell.backward(*gradients)
        return gates, [previous]

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if len(bottom) > 2:
            return None
        return ops.LSTM(ops.Gemm(self.param(0), self.param(1)), self.param(2), self.state[self.slots[bottom[1][1]]])

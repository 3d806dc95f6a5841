"""A Prologue: two Chains, of which the second does the first one's last pass as it reads."""

import dataclasses
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Prologue
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward
from caffe_kernels.binders.fusion import FusionBinder


class PrologueBinder(Binder):
    op: Prologue

    @classmethod
    def wants_narrow(cls, op: Prologue) -> bool:
        return True

    @classmethod
    def saved_for_backward(cls, op: Prologue, fused: BackwardFusion) -> SavedForBackward:
        return FusionBinder.saved_for_backward(op.after, fused)

    @classmethod
    def prefers_masked(cls, op: Prologue) -> bool:
        return FusionBinder.prefers_masked(op.after)

    def forward(self) -> list[Launch]:
        self.before = FusionBinder(self.context, self.op.before, self.x, self.x[0])
        launches = self.before.fill_epilogue()
        context = dataclasses.replace(self.context, prologue=self.before.epilogue)
        self.after = FusionBinder(context, self.op.after, self.x, self.y)
        launches += self.after.forward()
        self.name, self.prepare = self.after.name, self.before.prepare + self.after.prepare
        return launches

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        launches = self.after.backward(dy, dx, fused)
        return launches if dx[0] is None else launches + self.before.backward(dx[0], dx, BackwardFusion())

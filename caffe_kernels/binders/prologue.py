"""A Prologue: BatchNorm and ReLU, applied by the convolution after them as it reads its input."""

import dataclasses
from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward, Storage, Traits, binds
from caffe_kernels.binders.fusion import FusionBinder


@binds(ops.Prologue)
class PrologueBinder(Binder):
    op: ops.Prologue

    @classmethod
    def traits(cls, op: ops.Prologue) -> Traits:
        return Traits(storage=Storage.REDUCED, ends_in_relu=FusionBinder.traits(op.after).ends_in_relu)

    @classmethod
    def saved_for_backward(cls, op: ops.Prologue, fused: BackwardFusion) -> SavedForBackward:
        return FusionBinder.saved_for_backward(op.after, fused)

    def forward(self) -> list[Launch]:
        self.before = FusionBinder(self.context, self.op.before, self.x, self.x[0])
        launches = self.before.make_epilogue()
        context = dataclasses.replace(self.context, prologue=self.before.epilogue)
        self.after = FusionBinder(context, self.op.after, self.x, self.y)
        launches += self.after.forward()
        self.name, self.prepare = self.after.name, self.before.prepare + self.after.prepare
        return launches

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        """The convolution writes its gradient to dx, and the BatchNorm and the ReLU then work on that in place."""
        launches = self.after.backward(dy, dx, fused)
        return launches if dx[0] is None else launches + self.before.backward(dx[0], dx, BackwardFusion())

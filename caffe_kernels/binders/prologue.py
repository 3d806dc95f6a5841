"""A Prologue: two Chains, of which the second does the first one's last pass as it reads."""

import dataclasses
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Prologue
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import Binder, Relay, Rereads
from caffe_kernels.binders.chain import ChainBinder


class PrologueBinder(Binder):
    op: Prologue

    @classmethod
    def wants_narrow(cls, op: Prologue) -> bool:
        return True

    @classmethod
    def rereads(cls, op: Prologue, relay: Relay) -> Rereads:
        return ChainBinder.rereads(op.after, relay)

    @classmethod
    def prefers_masked(cls, op: Prologue) -> bool:
        return ChainBinder.prefers_masked(op.after)

    def forward(self) -> list[Launch]:
        self.before = ChainBinder(self.context, self.op.before, self.x, self.x[0])
        launches = self.before.fill_epilogue()
        context = dataclasses.replace(self.context, prologue=self.before.epilogue)
        self.after = ChainBinder(context, self.op.after, self.x, self.y)
        launches += self.after.forward()
        self.name, self.prepare = self.after.name, self.before.prepare + self.after.prepare
        return launches

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        launches = self.after.backward(dy, dx, relay)
        return launches if dx[0] is None else launches + self.before.backward(dx[0], dx, Relay())

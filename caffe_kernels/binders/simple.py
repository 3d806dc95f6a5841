"""The ops that are one job in each direction."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import LRN, Dropout, Softmax
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, as_rows

MAX_LRN_RADIUS = 4


class LRNBinder(Binder):
    name = "lrn"
    op: LRN

    @classmethod
    def accepts(cls, op: LRN) -> bool:
        return op.beta == 0.75 and op.size // 2 <= MAX_LRN_RADIUS  # That power is two square roots.

    @classmethod
    def saved_for_backward(cls, op: LRN, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        op = self.op
        self.job = jobs.Lrn(*as_rows(self.y), op.size // 2, op.alpha / op.size, op.k, self.x[0], self.y)
        return [self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(jobs.LrnGradient(*as_rows(dy), self.job._replace(y=jobs.ABSENT), dy, dx[0]))]


class SoftmaxBinder(Binder):
    name = "softmax"

    @classmethod
    def layout(cls, op: Softmax) -> Layout | None:
        return Layout.CHANNELS_LAST if op.over_channels else Layout.NCHW

    @classmethod
    def wants_narrow(cls, op: Softmax) -> bool:
        return False

    @classmethod
    def saved_for_backward(cls, op: Softmax, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(tops=1)

    def forward(self) -> list[Launch]:
        return [self.launch(jobs.Softmax(*as_rows(self.y), self.x[0], self.y))]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(jobs.SoftmaxGradient(*as_rows(dy), self.y, dy, dx[0]))]


class DropoutBinder(Binder):
    name = "dropout"
    op: Dropout

    def forward(self) -> list[Launch]:
        rows, channels = as_rows(self.y)
        counter, area = self.op.counter.view("data", self.context.device), max(rows // len(self.y), 1)
        self.job = jobs.Dropout(rows, channels, area, counter, self.op.threshold, self.op.scale, self.x[0], self.y)
        return [self.launch(jobs.AdvanceCounter(counter)), self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(self.job._replace(x=dy, y=dx[0]))]

"""The ops that take about one job in each direction: LRN, Softmax, Dropout, Transpose and Constant."""

from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, Storage, Traits, as_rows, binds
from caffe_kernels.jobs import ABSENT

MAX_LRN_RADIUS = 4


@binds(ops.LRN)
class LRNBinder(Binder):
    name = "lrn"
    required_jobs = (jobs.Lrn, jobs.LrnGradient)
    op: ops.LRN

    @classmethod
    def accepts(cls, op: ops.LRN) -> bool:
        return op.beta == 0.75 and op.size // 2 <= MAX_LRN_RADIUS  # The kernels take that power by two square roots.

    @classmethod
    def saved_for_backward(cls, op: ops.LRN, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=1)

    def forward(self) -> list[Launch]:
        op = self.op
        self.job = jobs.Lrn(*as_rows(self.y), op.size // 2, op.alpha / op.size, op.k, self.x[0], self.y)
        return [self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(jobs.LrnGradient(*as_rows(dy), self.job._replace(y=ABSENT), dy, dx[0]))]


@binds(ops.Softmax)
class SoftmaxBinder(Binder):
    name = "softmax"
    required_jobs = (jobs.Softmax, jobs.SoftmaxGradient)

    @classmethod
    def traits(cls, op: ops.Softmax) -> Traits:
        return Traits(Layout.CHANNELS_LAST if op.over_channels else Layout.NCHW, Storage.FULL)

    @classmethod
    def saved_for_backward(cls, op: ops.Softmax, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(tops=1)

    def forward(self) -> list[Launch]:
        return [self.launch(jobs.Softmax(*as_rows(self.y), self.x[0], self.y))]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(jobs.SoftmaxGradient(*as_rows(dy), self.y, dy, dx[0]))]


@binds(ops.Dropout)
class DropoutBinder(Binder):
    """The mask is a hash of a counter, so backward makes the same one again and nothing is stored."""

    name = "dropout"
    required_jobs = (jobs.AdvanceCounter, jobs.Dropout)
    op: ops.Dropout

    def forward(self) -> list[Launch]:
        rows, channels = as_rows(self.y)
        counter, area = self.op.counter.view("data", self.context.device), max(rows // len(self.y), 1)
        self.job = jobs.Dropout(rows, channels, area, counter, self.op.threshold, self.op.scale, self.x[0], self.y)
        return [self.launch(jobs.AdvanceCounter(counter)), self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.launch(self.job._replace(x=dy, y=dx[0]))]


@binds(ops.Transpose)
class TransposeBinder(Binder):
    name = "transpose"
    op: ops.Transpose

    @classmethod
    def traits(cls, op: ops.Transpose) -> Traits:
        return Traits(Layout.CHANNELS_LAST if op.in_pixels else Layout.NCHW)

    def forward(self) -> list[Launch]:
        rows, columns = self.op.rows, self.op.columns
        return [self.launch(jobs.Transpose(self.y.size // (rows * columns), rows, columns, self.x[0], self.y))]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        rows, columns = self.op.rows, self.op.columns
        return [self.launch(jobs.Transpose(dy.size // (rows * columns), columns, rows, dy, dx[0]))]


@binds(ops.Constant)
class ConstantBinder(Binder):
    name = "constant"
    op: ops.Constant

    @classmethod
    def traits(cls, op: ops.Constant) -> Traits:
        return Traits(Layout.NCHW, bottoms_read=0)

    def forward(self) -> list[Launch]:
        return [movement.fill(self.context, self.op.values, self.y)]

"""The ops that are one job in each direction."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Distribute, Drop, ResponseNorm
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import Binder, Layout, Relay, Rereads, as_rows

MAX_RESPONSE_REACH = 4


class ResponseNormBinder(Binder):
    name = "lrn"
    op: ResponseNorm

    @classmethod
    def accepts(cls, op: ResponseNorm) -> bool:
        return op.beta == 0.75 and op.size // 2 <= MAX_RESPONSE_REACH  # That power is two square roots.

    @classmethod
    def rereads(cls, op: ResponseNorm, relay: Relay) -> Rereads:
        return Rereads(bottoms=1)

    def forward(self) -> list[Launch]:
        op = self.op
        self.job = jobs.Response(*as_rows(self.y), op.size // 2, op.alpha / op.size, op.k, self.x[0], self.y)
        return [self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        return [self.launch(jobs.ResponseGradient(*as_rows(dy), self.job._replace(y=jobs.ABSENT), dy, dx[0]))]


class DistributeBinder(Binder):
    name = "softmax"

    @classmethod
    def layout(cls, op: Distribute) -> Layout | None:
        return Layout.CHANNELS_LAST if op.over_channels else Layout.NCHW

    @classmethod
    def wants_narrow(cls, op: Distribute) -> bool:
        return False

    @classmethod
    def rereads(cls, op: Distribute, relay: Relay) -> Rereads:
        return Rereads(tops=1)

    def forward(self) -> list[Launch]:
        return [self.launch(jobs.Softmax(*as_rows(self.y), self.x[0], self.y))]

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        return [self.launch(jobs.SoftmaxGradient(*as_rows(dy), self.y, dy, dx[0]))]


class DropBinder(Binder):
    name = "dropout"
    op: Drop

    def forward(self) -> list[Launch]:
        rows, channels = as_rows(self.y)
        counter, area = self.op.counter.view("data", self.context.device), max(rows // len(self.y), 1)
        self.job = jobs.Thin(rows, channels, area, counter, self.op.threshold, self.op.scale, self.x[0], self.y)
        return [self.launch(jobs.Draw(counter)), self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        return [self.launch(self.job._replace(x=dy, y=dx[0]))]

"""The reorderings that transpose a stack of matrices, in either direction."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Transpose
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout


class TransposeBinder(Binder):
    name = "transpose"
    op: Transpose

    @classmethod
    def layout(cls, op: Transpose) -> Layout | None:
        return Layout.CHANNELS_LAST if op.in_pixels else Layout.NCHW

    def forward(self) -> list[Launch]:
        return [self.transpose(self.op.rows, self.op.columns, self.x[0], self.y)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.transpose(self.op.columns, self.op.rows, dy, dx[0])]

    def transpose(self, rows: int, columns: int, x: Array, y: Array) -> Launch:
        return self.launch(jobs.Transpose(x.size // (rows * columns), rows, columns, x, y))

"""A Constant, copied from memory that the plan keeps."""

from caffe_core.ops import Constant
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Layout


class ConstantBinder(Binder):
    name = "constant"
    bottoms_read = 0
    op: Constant

    @classmethod
    def layout(cls, op: Constant) -> Layout | None:
        return Layout.NCHW

    def forward(self) -> list[Launch]:
        return [movement.restore(self.context, self.op.values, self.y)]

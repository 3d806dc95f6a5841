"""A Constant, copied from memory that the plan keeps."""

import numpy as np

from caffe_core import caffe_copy
from caffe_core.ops import Constant
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Layout


class ConstantBinder(Binder):
    """It follows its bottoms' layout, which spares them a conversion. The top's shape must tell which that is."""

    name = "constant"
    op: Constant

    @classmethod
    def accepts(cls, op: Constant) -> bool:
        return Layout.CHANNELS_LAST.arrange(op.values.shape) != op.values.shape

    @classmethod
    def layout(cls, op: Constant) -> Layout | None:
        return None

    @classmethod
    def wants_narrow(cls, op: Constant) -> bool:
        return False

    def forward(self) -> list[Launch]:
        values = self.op.values if self.y.shape == self.op.values.shape else np.moveaxis(self.op.values, 1, -1)
        caffe_copy(values, kept := self.context.memory.keep(*self.y.shape))
        return [movement.copy(self.context.backend, kept, self.y)]

"""Resizing and cropping. Backward is the same job, with each axis's inputs and outputs exchanged."""

from collections.abc import Sequence

import numpy as np

from caffe_core import Array
from caffe_core.ops import Pick, Resample, SparseMatrix
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch, Memory, table
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, as_rows

_FEWEST_CHANNELS = 16  # With fewer, most of a vector is idle and the plain layer is quicker.


class ResampleBinder(Binder):
    name = "resample"
    bottoms_read = 1
    op: Resample

    def forward(self) -> list[Launch]:
        return [blend(self.context, self.x[0], self.y, self.op.down, self.op.across)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [blend(self.context, dy, dx[0], self.op.down.reversed(), self.op.across.reversed())]


class PickBinder(Binder):
    """It resamples images one pixel high, with the inner axis as their channels."""

    name = "resample"
    op: Pick

    @classmethod
    def accepts(cls, op: Pick) -> bool:
        return op.inner >= _FEWEST_CHANNELS

    @classmethod
    def layout(cls, op: Pick) -> Layout | None:
        return Layout.NCHW

    def forward(self) -> list[Launch]:
        return [self.pick(self.x[0], self.y, self.op.links)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        return [self.pick(dy, dx[0], self.op.links.reversed())]

    def pick(self, x: Array, y: Array, links: SparseMatrix) -> Launch:
        x, y = (each.reshape(self.op.outer, 1, -1, self.op.inner) for each in (x, y))
        return blend(self.context, x, y, SparseMatrix.copying(np.arange(1)), links)


def blend(context: Context, x: Array, y: Array, *links: SparseMatrix) -> Launch:
    down, across = (_axis(context.memory, *each) for each in zip(links, x.shape[1:3], y.shape[1:3], strict=True))
    return context.backend.launch(jobs.Resample(*as_rows(y), down, across, x, y))


def _axis(memory: Memory, links: SparseMatrix, size: int, outputs: int) -> jobs.ResampleAxis:
    order = np.argsort(links.outputs, kind="stable")
    order = order[links.weights[order] != 0]
    starts = np.searchsorted(links.outputs[order], np.arange(outputs + 1))
    places, weights = table(memory, links.inputs[order]), table(memory, links.weights[order], np.float32)
    return jobs.ResampleAxis(size, outputs, table(memory, starts), places, weights)

"""Resizing, cropping and reversing. Backward is the same job, with each axis's matrix transposed."""

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch, Memory, table
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, Traits, as_rows, binds

_FEWEST_CHANNELS = 16  # With fewer, most of a vector is idle and the plain layer is quicker.


@binds(ops.Resample, ops.ResampleAlongAxis)
class ResampleBinder(Binder):
    name = "resample"
    required_jobs = (jobs.Resample,)
    op: ops.Resample | ops.ResampleAlongAxis

    @classmethod
    def accepts(cls, op: ops.Resample | ops.ResampleAlongAxis) -> bool:
        return isinstance(op, ops.Resample) or op.inner >= _FEWEST_CHANNELS

    @classmethod
    def traits(cls, op: ops.Resample | ops.ResampleAlongAxis) -> Traits:
        return Traits(Layout.CHANNELS_LAST if isinstance(op, ops.Resample) else Layout.NCHW, bottoms_read=1)

    def forward(self) -> list[Launch]:
        return [resample(self.context, self.as_images(self.x[0]), self.as_images(self.y), self.op.down, self.op.across)]

    def backward(self, dy: Array, dx: Sequence[Array], fused: BackwardFusion) -> list[Launch]:
        matrices = self.op.down.transposed(), self.op.across.transposed()
        return [resample(self.context, self.as_images(dy), self.as_images(dx[0]), *matrices)]

    def as_images(self, array: Array) -> Array:
        """One axis is resampled as the width of images that are one pixel high."""
        return array if isinstance(self.op, ops.Resample) else array.reshape(self.op.outer, 1, -1, self.op.inner)


def resample(context: Context, x: Array, y: Array, down: ops.SparseMatrix, across: ops.SparseMatrix) -> Launch:
    vertical = _compressed(context.memory, down, x.shape[1], y.shape[1])
    horizontal = _compressed(context.memory, across, x.shape[2], y.shape[2])
    return context.backend.launch(jobs.Resample(*as_rows(y), vertical, horizontal, x, y))


def _compressed(memory: Memory, matrix: ops.SparseMatrix, inputs: int, outputs: int) -> jobs.ResampleAxis:
    """The matrix in compressed sparse rows. Zero weights are left out, so that they cannot pass on a NaN."""
    order = np.argsort(matrix.outputs, kind="stable")
    order = order[matrix.weights[order] != 0]
    starts = np.searchsorted(matrix.outputs[order], np.arange(outputs + 1))
    columns, weights = table(memory, matrix.inputs[order]), table(memory, matrix.weights[order], np.float32)
    return jobs.ResampleAxis(inputs, outputs, table(memory, starts), columns, weights)

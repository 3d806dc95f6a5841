"""Resizing and cropping. Backward is the same job, with each axis's inputs and outputs exchanged."""

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, caffe_copy
from caffe_core.ops import Links, Resample
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders.base import Binder, Relay, as_rows


class ResampleBinder(Binder):
    name = "resample"
    bottoms_read = 1
    op: Resample

    def forward(self) -> list[Launch]:
        return [self.blend(self.x[0], self.y, self.op.down, self.op.across)]

    def backward(self, dy: Array, dx: Sequence[Array], relay: Relay) -> list[Launch]:
        down, across = (Links(each.outputs, each.inputs, each.weights) for each in (self.op.down, self.op.across))
        return [self.blend(dy, dx[0], down, across)]

    def blend(self, x: Array, y: Array, *links: Links) -> Launch:
        down, across = map(self.axis, links, x.shape[1:3], y.shape[1:3])
        return self.launch(jobs.Blend(*as_rows(y), down, across, x, y))

    def axis(self, links: Links, size: int, outputs: int) -> jobs.BlendAxis:
        order = np.argsort(links.outputs, kind="stable")
        order = order[links.weights[order] != 0]
        starts = np.searchsorted(links.outputs[order], np.arange(outputs + 1))
        starts, places = (self.table(each, np.uint32) for each in (starts, links.inputs[order]))
        return jobs.BlendAxis(size, outputs, starts, places, self.table(links.weights[order], np.float32))

    def table(self, numbers: Array, dtype: type) -> Array:
        caffe_copy(numbers.astype(dtype), table := self.context.memory.keep(len(numbers), dtype=dtype))
        return table

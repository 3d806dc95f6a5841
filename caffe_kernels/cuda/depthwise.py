"""Convolution with one filter for each channel. Most of cuDNN's engines would launch once for each."""

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv
from caffe_kernels.backend import Context, Launch, Packed
from caffe_kernels.binders.base import as_rows
from caffe_kernels.cuda import jobs
from caffe_kernels.cuda.kernel import launch, parts, table
from caffe_kernels.jobs import Epilogue, Transpose
from caffe_kernels.sizes import ceil_div


class DepthwiseConvolver:
    name = "depthwise"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.memory, self.x, self.y = context.memory, x, y
        self.down, self.across = map(jobs.FilterAxis, x.shape[1:3], y.shape[1:3], *op.window)
        weights = context.data(op.weights).reshape(op.groups, -1)
        self.filters = self.memory.keep(*weights.T.shape)
        self.pack = launch(Transpose(1, op.groups, len(self.filters), weights, self.filters))

    def forward(self, epilogue: Epilogue) -> Packed:
        job = jobs.Depthwise(*_strips(self.y), self.down, self.across, self.filters, self.x, self.y, epilogue)
        return Packed([self.pack], [launch(job)])

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, lasting: bool = False) -> Packed:
        job = jobs.DepthwiseDataGradient(*_strips(dx), self.down, self.across, self.filters, dy, dx, epilogue)
        return Packed([self.pack], [launch(job)])

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        count = (parts(*as_rows(dy)) + 2) // 3  # Its many registers leave room for fewer blocks.
        partials = self.memory.scratch(count, gradient.size)
        places = table(self.memory, np.arange(len(self.filters)) * len(gradient))
        return [
            launch(jobs.DepthwiseFilterGradient(*_strips(dy), self.down, self.across, self.x, dy, count, partials)),
            launch(
                jobs.AddPartials(gradient.size, len(self.filters), places, 1, count, gradient.size, partials, gradient)
            ),
        ]


def _strips(array: Array) -> tuple[int, int]:
    images, height, width, channels = array.shape
    return images * height * ceil_div(width, jobs.STRIP), channels

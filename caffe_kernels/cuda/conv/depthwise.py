"""Convolution with one filter for each channel. Most of cuDNN's engines would launch once for each."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv
from caffe_kernels.backend import NO_PROLOGUE, Context, Launch, Memory, PackedLaunches
from caffe_kernels.cuda.conv import jobs
from caffe_kernels.cuda.runtime.autotune import outline, quickest, spared
from caffe_kernels.cuda.runtime.grids import parts
from caffe_kernels.cuda.runtime.kernel import add_partials, launch
from caffe_kernels.jobs import Epilogue, Transpose
from caffe_kernels.sizes import ceil_div, round_up

_MOST_TAPS = 25  # Each tap's gradient takes four registers.
_LONGEST_STRIDE = 4
_PATCHES = ((1, 1), (2, 2), (4, 2))


class Cut(NamedTuple):
    """Images cut into patches of one size: the fields that both jobs start with."""

    constants: jobs.Stencil
    rows: int
    channels: int
    patches: jobs.Patches


class DepthwiseConvolver:
    name = "depthwise"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.memory, self.prologue, self.window, self.x, self.y = context.memory, context.prologue, op.window, x, y
        weights = context.data(op.weights).reshape(op.groups, -1)
        self.filters = self.memory.keep(*weights.T.shape)
        self.pack = launch(Transpose(1, op.groups, len(self.filters), weights, self.filters))

    @staticmethod
    def accepts(op: Conv) -> bool:
        unrolls = math.prod(op.window.kernel) <= _MOST_TAPS and max(op.window.stride) <= _LONGEST_STRIDE
        return op.groups > 1 and op.weights.blob.shape[:2] == (op.groups, 1) and unrolls

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        return self._convolve(self.x, self.y, epilogue, backward=False)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        return self._convolve(dy, dx, epilogue, backward=True)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        taps = np.arange(len(self.filters))

        def way(cut: Cut, memory: Memory) -> PackedLaunches:
            partials = memory.scratch(parts(cut.rows, cut.channels, at_once=1), *self.filters.shape)
            product = jobs.DepthwiseWeightGradient(*cut, self.prologue, self.x, dy, len(partials), partials)
            total = add_partials(memory, partials.swapaxes(1, 2), taps, spared(gradient, memory))
            return PackedLaunches([], [launch(product), total])

        return self._quickest("filters", way, self.x, dy, backward=False, finishes=False)

    def _convolve(self, x: Array, y: Array, epilogue: Epilogue, backward: bool) -> PackedLaunches:
        prologue = NO_PROLOGUE if backward else self.prologue

        def way(cut: Cut, memory: Memory) -> PackedLaunches:
            return PackedLaunches([], [launch(jobs.Depthwise(*cut, prologue, x, self.filters, epilogue, y))])

        return PackedLaunches(
            [self.pack], self._quickest(outline(epilogue), way, x, y, backward, not epilogue.is_identity)
        )

    def _quickest(
        self, key: object, way: Callable[..., PackedLaunches], read: Array, made: Array, backward: bool, finishes: bool
    ) -> list[Launch]:
        images, height, width, channels = made.shape
        areas = jobs.Area(*read.shape[1:3]), jobs.Area(height, width)
        switches = (backward, not (backward or self.prologue.is_identity), finishes)
        units, cuts = self.window.stride if backward else (1, 1), []
        for patch in sorted({tuple(map(round_up, patch, units)) for patch in _PATCHES}):
            down, across = map(ceil_div, (height, width), patch)
            stencil = jobs.Stencil(*itertools.chain(*self.window, patch, switches))
            patches = jobs.Patches(*areas, jobs.Divisor.of(across), jobs.Divisor.of(down))
            cuts.append(Cut(stencil, images * down * across, channels, patches))
        ways = [functools.partial(way, cut) for cut in cuts]
        return quickest((key, made.dtype, cuts), ways, self.memory, repacks=False).computing

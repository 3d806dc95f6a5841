"""Depthwise convolution, which has one filter for each channel. Most of cuDNN's engines launch once per channel."""

import functools
import itertools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv
from caffe_kernels.backend import NO_PROLOGUE, Context, Launch, Memory, PackedLaunches
from caffe_kernels.cuda.conv.jobs import Divisor
from caffe_kernels.cuda.conv.kernels import add_partials
from caffe_kernels.cuda.runtime.autotune import epilogue_key, fastest, gradient_target
from caffe_kernels.cuda.runtime.codegen import constexprs
from caffe_kernels.cuda.runtime.grids import parts, reduction
from caffe_kernels.cuda.runtime.kernel import launch, register
from caffe_kernels.jobs import Epilogue, Floats, Transpose, Values
from caffe_kernels.sizes import ceil_div, round_up

_MAX_TAPS = 25  # Each tap's gradient takes four registers.
_MAX_STRIDE = 4
_PATCH_SIZES = ((1, 1), (2, 2), (4, 2))  # the output pixels of one thread; autotuning picks one


class DepthwiseConstants(NamedTuple):
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    patch_h: int
    patch_w: int
    backward: int
    has_prologue: int
    has_epilogue: int


class ImageSize(NamedTuple):
    height: int
    width: int


class Patches(NamedTuple):
    """The output images, cut into patches."""

    input: ImageSize
    output: ImageSize
    across: Divisor  # the number of patches across an image
    down: Divisor


Layout: TypeAlias = tuple[DepthwiseConstants, int, int, Patches]  # the first four fields of both jobs below


class Depthwise(NamedTuple):
    """y = epilogue(prologue(x) convolved with the filters), which are (taps, channels). Each row is a patch of y."""

    constants: DepthwiseConstants
    rows: int
    channels: int
    patches: Patches
    prologue: Epilogue
    x: Values
    filters: Floats
    epilogue: Epilogue
    y: Values


class DepthwiseWeightGradient(NamedTuple):
    """Each row is a patch of dy. `partials` receives partial sums of the gradient, as (parts, taps, channels)."""

    constants: DepthwiseConstants
    rows: int
    channels: int
    patches: Patches
    prologue: Epilogue
    x: Values
    dy: Values
    parts: int
    partials: Floats


# Vectors of eight channels would not fit in the registers.
_register = functools.partial(
    register, width_divides=lambda job: math.gcd(job.channels, 4), constants=lambda job: constexprs(job.constants)
)
_register(Depthwise, "depthwise.cu", "y")
_register(DepthwiseWeightGradient, "depthwise_weight_gradient.cu", "partials", grid=reduction)


class DepthwiseConvolver:
    name = "depthwise"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.memory, self.prologue, self.window, self.x, self.y = context.memory, context.prologue, op.window, x, y
        weights = context.data(op.weights).reshape(op.groups, -1)
        self.filters = self.memory.keep(*weights.T.shape)
        self.pack = launch(Transpose(1, op.groups, len(self.filters), weights, self.filters))

    @staticmethod
    def accepts(op: Conv) -> bool:
        unrolls = math.prod(op.window.kernel) <= _MAX_TAPS and max(op.window.stride) <= _MAX_STRIDE
        return op.groups > 1 and op.weights.blob.shape[:2] == (op.groups, 1) and unrolls

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        return self._convolve(self.x, self.y, epilogue, backward=False)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        return self._convolve(dy, dx, epilogue, backward=True)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        taps = np.arange(len(self.filters))

        def candidate(layout: Layout, memory: Memory) -> PackedLaunches:
            _, rows, channels, _ = layout
            partials = memory.scratch(parts(rows, channels, rows_in_flight=1), *self.filters.shape)
            job = DepthwiseWeightGradient(*layout, self.prologue, self.x, dy, len(partials), partials)
            total = add_partials(memory, partials.swapaxes(1, 2), taps, gradient_target(gradient, memory))
            return PackedLaunches([], [launch(job), total])

        layouts = self._layouts(self.x, dy, backward=False, has_epilogue=False)
        return fastest(("weights", dy.dtype), candidate, layouts, self.memory).computing

    def _convolve(self, x: Array, y: Array, epilogue: Epilogue, backward: bool) -> PackedLaunches:
        prologue = NO_PROLOGUE if backward else self.prologue

        def candidate(layout: Layout, memory: Memory) -> PackedLaunches:
            return PackedLaunches([], [launch(Depthwise(*layout, prologue, x, self.filters, epilogue, y))])

        layouts = self._layouts(x, y, backward, has_epilogue=not epilogue.is_identity)
        best = fastest((epilogue_key(epilogue), y.dtype), candidate, layouts, self.memory)
        return PackedLaunches([self.pack], best.computing)

    def _layouts(self, source: Array, target: Array, backward: bool, has_epilogue: bool) -> list[Layout]:
        """One for each size of patch. For the data gradient, a patch's sides must be multiples of the strides."""
        images, height, width, channels = target.shape
        sizes = ImageSize(*source.shape[1:3]), ImageSize(height, width)
        switches = (backward, not (backward or self.prologue.is_identity), has_epilogue)
        multiples = self.window.stride if backward else (1, 1)
        layouts = []
        for patch in sorted({tuple(map(round_up, patch, multiples)) for patch in _PATCH_SIZES}):
            down, across = map(ceil_div, (height, width), patch)
            constants = DepthwiseConstants(*itertools.chain(*self.window, patch, switches))
            patches = Patches(*sizes, Divisor.of(across), Divisor.of(down))
            layouts.append((constants, images * down * across, channels, patches))
        return layouts

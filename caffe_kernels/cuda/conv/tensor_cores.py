"""Convolution and its gradients as implicit GEMMs on tensor cores, with our own kernels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Conv
from caffe_core.precision import BFLOAT16
from caffe_core.synced_memory import address
from caffe_kernels.backend import Context, Launch, Memory, PackedLaunches, table
from caffe_kernels.binders.base import as_rows
from caffe_kernels.cuda.conv import jobs, tilings
from caffe_kernels.cuda.conv.jobs import Divisor, Im2col, OperandFormat, Tiling
from caffe_kernels.cuda.conv.kernels import add_partials
from caffe_kernels.cuda.runtime.autotune import fastest, gradient_target
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.cuda.runtime.kernel import launch
from caffe_kernels.geometry import ConvGeometry, FilterView, Phase, backward_phases, filter_view, forward_phase
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import ceil_div, pixel_step, round_up

_MAX_PHASES = 16  # The data gradient takes a launch for each position modulo the stride.
_MAX_TAPS = 15  # on each axis, since a mask of 16 bits has one for each tap, and one that marks K's padding

_FP16X2, _BF16X2 = OperandFormat(2, fp16=True), OperandFormat(2, fp16=False)  # 22 and 16 bits
_FP16, _BF16 = OperandFormat(1, fp16=True), OperandFormat(1, fp16=False)  # 11 and 8 bits
# The formats of forward, the data gradient and the weight gradient. Forward has the most bits, because its rounding
# decides which way a ReLU goes. The weight gradient's kernel has no scaling, so it cannot use fp16.
_FORMATS = {
    "fp32": (_FP16X2, _BF16X2, _BF16X2),
    "tf32": (_FP16, _FP16, _BF16X2),
    "fp16": (_FP16, _FP16, _BF16X2),
    "bf16": (_BF16, _BF16, _BF16),
}


class KOrder(NamedTuple):
    """The channel and the tap of each im2col column. All taps of a few channels are adjacent, for cache reuse."""

    copy_width: int  # the channels that a thread copies at once
    channels: Array
    taps: Array
    table: Array  # each copy's offset and mask (PixelWindow in mma.cuh), and two more k-tiles that read nothing

    @classmethod
    def of(cls, geometry: ConvGeometry, depth: int, operands: OperandFormat) -> "KOrder":
        down, across = geometry.down, geometry.across
        tile_k, depth = operands.tile_k, round_up(depth, 4)
        width = 8 if operands.bf16_values and _is_aligned(geometry.x, 8) and depth % 8 == 0 else 4
        channels, taps = np.indices((depth, down.taps * across.taps)).reshape(2, -1)
        order = np.lexsort((channels, taps, channels // tile_k))
        channels, taps = channels[order], taps[order]
        rows, columns = np.divmod(taps[::width], max(across.taps, 1))
        copies = np.full((round_up(len(taps) + 2 * tile_k, tile_k) // width, 2), (0, 1 << _MAX_TAPS))
        pixels = rows * down.step * across.extent + columns * across.step
        copies[: len(rows), 0] = pixels * geometry.channels + channels[::width]
        copies[: len(rows), 1] = 1 << rows | 1 << 16 + columns
        return cls(width, channels, taps, copies)


class TensorCoreConvolver:
    name = "tensor cores"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.memory, self.op, self.x, self.y = context.memory, op, x, y
        self.weights, self.backward = context.data_to_pack(op.weights), context.backward
        formats = (each._replace(bf16_values=x.dtype == BFLOAT16) for each in _FORMATS[context.precision])
        self.forward_format, self.data_format, self.weight_format = formats
        self.padded_x: Array = None

    @staticmethod
    def accepts(op: Conv, x: Shape, y: Shape) -> bool:
        aligned = op.groups == 1 or x[3] % (4 * op.groups) == y[3] % (4 * op.groups) == 0
        small = max(op.window.kernel) <= _MAX_TAPS and math.prod(op.window.stride) <= _MAX_PHASES
        fits_int32 = all(math.prod(each[:3]) * round_up(each[3], 8) < 2**31 - 2**20 for each in (x, y))
        fits = fits_int32 and max(x[3], y[3]) < 1 << 16
        return current_gpu_properties().capability >= 80 and aligned and small and fits

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        padding, self.padded_x = _padded(self.x, self.memory.keep if self.backward else self.memory.scratch)
        phase = forward_phase(self.op.window, self.padded_x, self.y, ABSENT)
        filters = filter_view(self.op, self.weights, transposed=False)
        packing, computing = self._convolve(phase, filters, epilogue, persistent=True)
        return PackedLaunches(packing, padding + computing)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        padding, dy = _padded(dy, self.memory.scratch)
        filters = filter_view(self.op, self.weights, transposed=True)
        phases = backward_phases(self.op.window, dy, dx, ABSENT)
        launches = [self._convolve(phase, filters, phase.aligned(epilogue), persistent) for phase in phases]
        return PackedLaunches.joined([PackedLaunches([], padding), *launches])

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return self.weight_and_bias_gradients(dy, gradient, ABSENT)

    def weight_and_bias_gradients(self, dy: Array, gradient: Array, bias_gradient: Array) -> list[Launch]:
        operands, groups = self.weight_format, self.op.groups
        padding, x = _padded(self.x, self.memory.scratch) if self.padded_x is None else ([], self.padded_x)
        padding_dy, dy = _padded(dy, self.memory.scratch) if operands.bf16_values else ([], dy)
        im2col = Im2col.of(forward_phase(self.op.window, x, dy, ABSENT).geometry, pools=False)
        depth, outputs = gradient.shape[1], len(gradient) // groups
        order = KOrder.of(im2col.geometry, depth, operands)
        # The kernel stores each thread's two rows side by side, although they are `apart` in K's order.
        kind, apart = (jobs.WeightGradientBf16, 8) if operands.bf16_values else (jobs.WeightGradient, 2)
        rows, k_tiles = round_up(len(order.taps), 2 * apart), ceil_div(im2col.rows, operands.tile_k)
        caffe_order = np.lexsort((order.taps, order.channels))[: gradient[0].size]
        stored_at = np.arange(rows).reshape(-1, apart, 2).swapaxes(1, 2).ravel()[caffe_order]
        taps = table(self.memory, order.table)

        def candidate(config: tilings.Config, memory: Memory) -> PackedLaunches:
            tiling, split_k = config
            partials = memory.scratch(split_k, len(gradient), rows)
            sizes = (split_k, ceil_div(k_tiles, split_k), im2col, groups, depth, outputs, rows)
            job = kind(tiling, *sizes, taps, dy, pixel_step(dy), partials)
            totals = [add_partials(memory, partials, stored_at, gradient_target(gradient, memory))]
            if bias_gradient is not None:
                sums = memory.scratch(job.bias_parts, len(gradient), 1)
                job = job._replace(bias_sums=sums)
                totals.append(add_partials(memory, sums, np.zeros(1, int), gradient_target(bias_gradient, memory)))
            return PackedLaunches([], [launch(job), *totals])

        gemm = tilings.Gemm(operands, order.copy_width, groups, rows, outputs, k_tiles)
        key = gemm, im2col.geometry._replace(x=ABSENT)
        return padding + padding_dy + fastest(key, candidate, tilings.for_weight_gradient(gemm), self.memory).computing

    def _convolve(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        """A `persistent` convolution is a forward pass, if only of a deconvolution, and keeps its packed filters."""
        operands = self.forward_format if persistent else self.data_format
        groups, outputs, depth = filters.groups, filters.outputs, filters.depth
        order, im2col = KOrder.of(phase.geometry, depth, operands), Im2col.of(phase.geometry, self.op.pools)
        k_tiles, taps = ceil_div(len(order.taps), operands.tile_k), table(self.memory, order.table)
        offsets = np.full(k_tiles * operands.tile_k, -1)
        in_filter = order.channels * filters.depth_step + phase.taps[order.taps]
        offsets[: len(in_filter)] = np.where(order.channels < depth, in_filter, -1)
        allocate = self.memory.keep if persistent else self.memory.scratch
        packing, pack = self._pack(filters, offsets, epilogue.scale, operands, allocate)
        packed = (pack.packed, pack.input_scales, pack.descales)

        def candidate(config: tilings.Config, memory: Memory) -> PackedLaunches:
            tiling, split_k = config
            tiles, across = groups * tiling.tiles(im2col.rows, outputs), Divisor.of(ceil_div(outputs, tiling.tile_n))
            sizes = (split_k, ceil_div(k_tiles, split_k), im2col, groups, depth, outputs, across, k_tiles)
            job = jobs.Convolve(tiling, *sizes, taps, *packed, epilogue, phase.target)
            if split_k > 1:
                partials = memory.scratch(tiles, split_k, tiling.tile_m, tiling.tile_n)
                job = job._replace(partials=partials, arrivals=memory.keep(tiles, 4 * tiling.warpgroups))
            return PackedLaunches([], [launch(job)])

        gemm = tilings.Gemm(operands, order.copy_width, groups, im2col.rows, outputs, k_tiles)
        key = gemm, phase.geometry._replace(x=ABSENT)
        return PackedLaunches(packing, fastest(key, candidate, tilings.for_convolution(gemm), self.memory).computing)

    def _pack(
        self, filters: FilterView, offsets: Array, scale: Array, operands: OperandFormat, allocate: Callable[..., Array]
    ) -> tuple[list[Launch], jobs.PackFilters]:
        """The launches that pack the filters, and the job that holds the arrays which they fill."""
        k_size, groups = len(offsets), filters.groups
        columns = groups * k_size // operands.tile_k * round_up(filters.outputs, operands.interleave)
        # The last tile reads past the last filter, so there is room for one more tile.
        packed = allocate((columns + max(tilings.WIDE_TILE_N)) * operands.tile_k * operands.components // 2)
        input_scales, descales = jobs.InputScales(), ABSENT
        if operands.fp16:
            input_scales = jobs.InputScales(allocate(groups * max(k_size, 1)), allocate(groups, dtype=np.uint32))
            descales = allocate(groups * filters.outputs)
        any_tiling = Tiling(operands, 4, 32, 1, 3)  # Packing depends only on the operands' format.
        fields = (any_tiling, filters, k_size, table(self.memory, offsets), scale, input_scales)
        pack = jobs.PackFilters(*fields, descales, packed)
        # K is empty in a phase of the data gradient that no tap reaches.
        work: list[jobs.PackFilters] = [jobs.ComputeInputScales(*fields)] if operands.fp16 and k_size else []
        if operands.fp16:
            work += [jobs.EnableInputScales(*fields), jobs.ComputeFilterScales(*fields, descales)]
        return list(map(launch, [*work, pack] if k_size else work)), pack


def _padded(x: Array, allocate: Callable[..., Array]) -> tuple[list[Launch], Array]:
    """The array with its channels padded to a multiple of four, which threads copy at once, and the launch for that."""
    if x.shape[3] % 4 == 0 and _is_aligned(x, 4):
        return [], x
    padded = allocate(*x.shape[:3], round_up(x.shape[3], 4), dtype=x.dtype)
    return [launch(jobs.PadChannels(*as_rows(x), x, pixel_step(x), padded))], padded


def _is_aligned(array: Array, count: int) -> bool:
    return pixel_step(array) % count == 0 and address(array) % (count * array.itemsize) == 0

"""Choosing and sizing the kernels of one convolution."""

import math

import numpy as np

from caffe_core import Array, get_threads
from caffe_core.ops import Conv
from caffe_kernels.backend import Context, Convolver, Launch, PackedLaunches
from caffe_kernels.binders.base import as_rows
from caffe_kernels.binders.movement import separate_epilogue
from caffe_kernels.cpu.conv import winograd_plans
from caffe_kernels.cpu.conv.col2im import Col2im
from caffe_kernels.cpu.conv.depthwise import Depthwise, DepthwiseWeightGradient, line_parts
from caffe_kernels.cpu.conv.direct import CHUNK, Convolve, Cuts, WeightGradient, blocks_of
from caffe_kernels.cpu.conv.filters import AddGradient, Pack
from caffe_kernels.cpu.conv.gemm import Size, multiplication
from caffe_kernels.cpu.conv.microkernel import ROWS, best_width
from caffe_kernels.cpu.conv.offsets import ascending, in_one_line
from caffe_kernels.cpu.conv.winograd_gradient import gradient_blocks
from caffe_kernels.cpu.conv.winograd_tiles import POINTS
from caffe_kernels.cpu.jit.language import Width
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import busy_tasks, launch
from caffe_kernels.geometry import (
    ConvGeometry,
    FilterView,
    Phase,
    backward_phases,
    filter_view,
    forward_phase,
    point_count,
    tap_count,
)
from caffe_kernels.jobs import ABSENT, Copy, Epilogue, Transpose
from caffe_kernels.sizes import ceil_div, even_block, round_up

_BLOCK_TILES = 32
_BAND_FLOATS = 1 << 15
_GRADIENT_BLOCK = (32 * ROWS, 576)  # rows and columns of the filters' gradient that stay in the second cache


def convolver(context: Context, op: Conv, x: Array, y: Array) -> Convolver:
    if 1 < op.groups == x.shape[3] == y.shape[3]:
        return DepthwiseConvolver(context, op, x, y)
    multiplies = LANES <= op.groups == x.shape[3] and y.shape[3] < LANES * op.groups and op.window.dilation[1] == 1
    return (MultiplierConvolver if multiplies else DirectConvolver)(context, op, x, y)


class _Sweeping:
    """What both kinds share: forward and the data's gradient are each a packing and a geometry."""

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.memory, self.op, self.weights = context, context.memory, op, context.data(op.weights)
        self.outputs, self.depth = y.shape[3] // op.groups, x.shape[3] // op.groups
        self.taps = math.prod(op.window.kernel)
        self.zeros = self.memory.keep(max(x.shape[3] * op.window.kernel[1], y.shape[3]))
        self.phase = forward_phase(op.window, x, y, self.zeros)
        self.x, self.filters = x, filter_view(op, self.weights, turned=False)
        self.before: list[Launch] = []

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        packing, geometry = self.bind(self.phase, self.filters, epilogue, persistent=True)
        return PackedLaunches(packing, self.before + geometry)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        phases = map(ascending, backward_phases(self.op.window, dy, dx, self.zeros))
        filters = filter_view(self.op, self.weights, turned=True)
        return PackedLaunches.joined(
            [self.bind(phase, filters, phase.aligned(epilogue), persistent) for phase in phases]
        )

    def allocate(self, size: int, persistent: bool) -> Array:
        """Before a backward pass, each forward one packs the weights anew, so they need not last."""
        return self.memory.keep(size) if persistent and not self.context.backward else self.memory.scratch(size)

    def pack(self, phase: Phase, filters: FilterView, panel: int, persistent: bool) -> tuple[Launch, Array]:
        size = filters.groups * ceil_div(filters.outputs, panel) * len(phase.taps) * filters.depth * panel
        packed = self.allocate(size, persistent)
        return launch(Pack(filters, len(phase.taps), phase.taps, panel, packed)), packed

    def bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        raise NotImplementedError


class DirectConvolver(_Sweeping):
    name = "direct"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        super().__init__(context, op, x, y)
        if op.groups == op.window.dilation[1] == 1 and self.depth < LANES:
            self.merge_row_taps(x)

    def merge_row_taps(self, x: Array) -> None:
        """With few channels, read each row of a window as one long tap. That takes real padding on both sides."""
        if pad := self.op.window.pad[1]:
            images, height, width, channels = x.shape
            padded, row = self.memory.keep(images, height, width + 2 * pad, channels), width * channels
            self.before = [launch(Copy(images * height, row, x, row, padded[:, :, pad:], padded[0, 0].size))]
            x = padded
        across = self.phase.geometry.across._replace(taps=1, origin=0, extent=x.shape[2])
        self.phase = self.phase._replace(geometry=self.phase.geometry._replace(x=x, across=across))

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        if self.op.groups > 1 or self.depth > LANES // 4 or self.taps == 1:
            return super().data_gradient(dy, dx, epilogue, persistent)
        # So few channels would leave most lanes idle, but all the taps of a window fill them.
        windows = self.memory.scratch(*dy.shape[:3], self.depth * self.taps)
        matrices = (
            dy.reshape(-1, self.outputs),
            self.weights.reshape(self.outputs, -1),
            windows.reshape(-1, windows.shape[3]),
        )
        launches = [multiplication(*matrices, Size(_BLOCK_TILES * ROWS, 256, 256), add=False)]
        dx, finishing = separate_epilogue(self.context, dx, epilogue)
        for phase in backward_phases(self.op.window, windows, dx, self.zeros):
            launches.append(launch(Col2im(phase.geometry, self.depth, phase.taps, phase.target)))
        return PackedLaunches([], launches + finishing)

    def bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        width = best_width(filters.outputs)
        pack, packed = self.pack(phase, filters, width, persistent)
        if winograd_plans.pays(phase.geometry, filters.depth, filters.outputs, repacks=self.context.backward):
            self.name = "winograd"
            transformed = self.allocate(packed.size // len(phase.taps) * POINTS, persistent)
            transform, product = winograd_plans.bind(phase, filters, packed, transformed, epilogue)
            return PackedLaunches([pack, transform], [product])
        cuts = _cuts(phase.geometry, filters.groups * ceil_div(filters.outputs, width), packed.size)
        sizes = filters.groups, filters.depth * len(phase.taps) // max(tap_count(phase.geometry), 1), filters.outputs
        return PackedLaunches(
            [pack], [launch(Convolve(in_one_line(phase.geometry), *sizes, packed, epilogue, phase.target, cuts, width))]
        )

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        direct, launches = self.correlation(dy), list(self.before)
        if winograd_plans.pays(self.phase.geometry, self.depth, self.outputs, repacks=False):
            geometry = forward_phase(self.op.window, self.x, dy, self.zeros).geometry
            first = winograd_plans.weight_gradient(geometry, self.filters, dy, self.memory)
            launches.append(launch(first))
            # The direct kernel then runs only where Winograd's sums have turned out inexact.
            direct = direct._replace(partials=first.partials, parts=first.parts)
            direct = direct._replace(condition_count=first.parts * gradient_blocks(first), conditions=first.inexact)
        else:
            count = min(ceil_div(busy_tasks(), blocks_of(direct)), ceil_div(point_count(direct.geometry), 4 * CHUNK))
            direct = direct._replace(partials=self.memory.scratch(count, gradient.size), parts=count)
        sizes = (len(gradient), self.depth, self.taps, self.taps * self.depth, self.depth)
        total = AddGradient(direct.parts, gradient.size, direct.partials, *sizes, gradient)
        return [*launches, launch(direct), launch(total)]

    def correlation(self, dy: Array) -> WeightGradient:
        geometry, columns = in_one_line(self.phase.geometry), self.taps * self.depth
        width = best_width(columns)
        block = (even_block(self.outputs, _GRADIENT_BLOCK[0], ROWS), even_block(columns, _GRADIENT_BLOCK[1], width))
        return WeightGradient(
            geometry, self.op.groups, columns // tap_count(geometry), self.outputs, dy, ABSENT, 1, *block, width
        )


class DepthwiseConvolver(_Sweeping):
    name = "depthwise"

    def bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        channels = self.op.groups
        one_panel = FilterView(self.weights, 1, channels, 1, 0, self.outputs * self.taps, 0)
        pack, packed = self.pack(phase, one_panel, channels, persistent)
        across = phase.geometry.across
        stride = Width(across.stride if (across.taps, across.step) == (3, 1) and across.stride <= 2 else 0)
        return PackedLaunches([pack], [launch(Depthwise(phase.geometry, packed, epilogue, phase.target, stride))])

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        channels = self.op.groups
        count = min(line_parts(self.phase.geometry), busy_tasks())
        partials = self.memory.scratch(count, gradient.size)
        return [
            launch(DepthwiseWeightGradient(self.phase.geometry, dy, partials, count)),
            launch(AddGradient(count, gradient.size, partials, channels, 1, self.taps, 1, channels, gradient)),
        ]


class MultiplierConvolver(DepthwiseConvolver):
    """A few filters for each channel. A pixel of y is handled as so many neighbours, each with one filter's results."""

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        y, finishing = separate_epilogue(self.context, self.phase.target, epilogue)
        apart, parts = self.memory.scratch(*y.shape), []
        for index in range(self.outputs):
            phase = forward_phase(self.op.window, self.x, apart[..., index * self.op.groups :], self.zeros)
            phase = phase._replace(taps=phase.taps + index * self.taps)
            parts.append(self.bind(phase, self.filters, Epilogue(), persistent=True))
        interleaving = launch(Transpose(as_rows(y)[0], self.outputs, self.op.groups, apart, y))
        return PackedLaunches.joined([*parts, PackedLaunches([], [interleaving, *finishing])])

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        apart = self.memory.scratch(*dy.shape)
        parting = launch(Transpose(as_rows(dy)[0], self.op.groups, self.outputs, dy, apart))
        phases = (self.widened(ascending(each)) for each in backward_phases(self.op.window, apart, dx, self.zeros))
        return PackedLaunches.joined(
            [
                PackedLaunches([], [parting]),
                *(self.bind(each, self.filters, each.aligned(epilogue), persistent) for each in phases),
            ]
        )

    def widened(self, phase: Phase) -> Phase:
        across, count = phase.geometry.across, self.outputs
        across = across._replace(
            taps=across.taps * count, origin=across.origin * count, stride=count, extent=across.extent * count
        )
        taps = np.add.outer(phase.taps, np.arange(count) * self.taps).ravel()
        return phase._replace(geometry=phase.geometry._replace(across=across, channels=self.op.groups), taps=taps)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return DirectConvolver(self.context, self.op, self.x, dy).weight_gradient(dy, gradient)


def _cuts(geometry: ConvGeometry, panels: int, weights: int) -> Cuts:
    """Whichever is larger, the filters or the input, is shared out so that each piece is read by one thread."""
    inputs = geometry.images * geometry.down.extent * geometry.across.extent * geometry.channels
    tiles, threads, shares_first = ceil_div(point_count(geometry), ROWS), get_threads(), weights > 2 * inputs
    if shares_first:
        blocks = ceil_div(tiles, 2 * _BLOCK_TILES)
        shares = min(ceil_div(busy_tasks(), blocks), panels)
        blocks = round_up(blocks, threads // math.gcd(threads, shares)) if shares < busy_tasks() else blocks
    else:
        blocks = max(ceil_div(tiles, _BLOCK_TILES), min(busy_tasks(), tiles // 8))
        blocks, shares = (
            (round_up(blocks, threads), 1) if blocks >= threads else (blocks, min(ceil_div(threads, blocks), panels))
        )
    return Cuts(min(blocks, tiles), shares, shares_first, band=max(_BAND_FLOATS * panels // max(weights, 1), 1))

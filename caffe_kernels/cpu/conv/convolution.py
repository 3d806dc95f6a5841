"""Choosing the algorithm for a convolution, and making the jobs of its forward pass and its two gradients."""

import math

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv
from caffe_kernels.backend import Context, Convolver, Launch, PackedLaunches
from caffe_kernels.binders.base import as_rows
from caffe_kernels.binders.movement import separate_epilogue
from caffe_kernels.cpu.conv import direct, winograd_setup
from caffe_kernels.cpu.conv.col2im import Col2im
from caffe_kernels.cpu.conv.depthwise import Depthwise, DepthwiseWeightGradient, depthwise_tasks
from caffe_kernels.cpu.conv.filters import AddGradient, PackFilters
from caffe_kernels.cpu.conv.gemm import Size, gemm_launch
from caffe_kernels.cpu.conv.microkernel import ROWS, best_width
from caffe_kernels.cpu.conv.offsets import ascending
from caffe_kernels.cpu.conv.winograd_gradient import winograd_blocks
from caffe_kernels.cpu.jit.cook_toom import POINTS
from caffe_kernels.cpu.jit.language import Constexpr
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import launch, max_tasks
from caffe_kernels.geometry import FilterView, Phase, backward_phases, filter_view, forward_phase
from caffe_kernels.jobs import Copy, Epilogue, Transpose
from caffe_kernels.sizes import ceil_div


def convolver(context: Context, op: Conv, x: Array, y: Array) -> Convolver:
    if 1 < op.groups == x.shape[3] == y.shape[3]:
        return DepthwiseConvolver(context, op, x, y)
    if LANES <= op.groups == x.shape[3] and y.shape[3] < LANES * op.groups and op.window.dilation[1] == 1:
        return MultiplierConvolver(context, op, x, y)
    return DirectConvolver(context, op, x, y)


class _BaseConvolver:
    """The data gradient is a convolution too, with transposed filters, so a subclass's `bind` serves both passes."""

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.memory, self.op, self.weights = context, context.memory, op, context.data(op.weights)
        self.outputs, self.depth = y.shape[3] // op.groups, x.shape[3] // op.groups
        self.taps = math.prod(op.window.kernel)
        self.zeros = self.memory.keep(max(x.shape[3] * op.window.kernel[1], y.shape[3]))
        self.phase = forward_phase(op.window, x, y, self.zeros)
        self.x, self.filters = x, filter_view(op, self.weights, transposed=False)
        self.padding: list[Launch] = []  # These copy x into a padded array, if it needs one.

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        packing, computing = self.bind(self.phase, self.filters, epilogue, persistent=True)
        return PackedLaunches(packing, self.padding + computing)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        phases = map(ascending, backward_phases(self.op.window, dy, dx, self.zeros))
        filters = filter_view(self.op, self.weights, transposed=True)
        return PackedLaunches.joined([self.bind(each, filters, each.aligned(epilogue), persistent) for each in phases])

    def allocate(self, size: int, persistent: bool) -> Array:
        """Memory for packed weights. A net with a backward pass repacks them in every pass, so scratch will do."""
        return self.memory.keep(size) if persistent and not self.context.backward else self.memory.scratch(size)

    def pack(self, phase: Phase, filters: FilterView, panel: int, persistent: bool) -> tuple[Launch, Array]:
        size = filters.groups * ceil_div(filters.outputs, panel) * len(phase.taps) * filters.depth * panel
        packed = self.allocate(size, persistent)
        return launch(PackFilters(filters, len(phase.taps), phase.taps, panel, packed)), packed

    def bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        raise NotImplementedError


class DirectConvolver(_BaseConvolver):
    name = "direct"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        super().__init__(context, op, x, y)
        if op.groups == op.window.dilation[1] == 1 and self.depth < LANES:
            self.merge_row_taps(x)

    def merge_row_taps(self, x: Array) -> None:
        """With few channels, read each row of a window as one long tap. The padding must then be real zeros."""
        if pad := self.op.window.pad[1]:
            images, height, width, channels = x.shape
            padded, row = self.memory.keep(images, height, width + 2 * pad, channels), width * channels
            self.padding = [launch(Copy(images * height, row, x, row, padded[:, :, pad:], padded[0, 0].size))]
            x = padded
        across = self.phase.geometry.across._replace(taps=1, origin=0, extent=x.shape[2])
        self.phase = self.phase._replace(geometry=self.phase.geometry._replace(x=x, across=across))

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        if self.op.groups > 1 or self.depth > LANES // 4 or self.taps == 1:
            return super().data_gradient(dy, dx, epilogue, persistent)
        # With this few input channels most lanes would be idle, so use a GEMM over whole windows, and then col2im.
        windows = self.memory.scratch(*dy.shape[:3], self.depth * self.taps)
        a, b = dy.reshape(-1, self.outputs), self.weights.reshape(self.outputs, -1)
        launches = [gemm_launch(a, b, windows.reshape(-1, b.shape[1]), Size(32 * ROWS, 256, 256), add=False)]
        dx, epilogue_launches = separate_epilogue(self.context, dx, epilogue)
        for phase in backward_phases(self.op.window, windows, dx, self.zeros):
            launches.append(launch(Col2im(phase.geometry, self.depth, phase.taps, phase.target)))
        return PackedLaunches([], launches + epilogue_launches)

    def bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        width = best_width(filters.outputs)
        pack, packed = self.pack(phase, filters, width, persistent)
        if winograd_setup.is_faster(phase.geometry, filters.depth, filters.outputs, repacks=self.context.backward):
            self.name = "winograd"
            transformed = self.allocate(packed.size // len(phase.taps) * POINTS, persistent)
            packing, computing = winograd_setup.bind(phase, filters, packed, transformed, epilogue)
            return PackedLaunches([pack, *packing], computing)
        return PackedLaunches([pack], [launch(direct.forward_job(phase, filters, packed, epilogue, width))])

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        job, launches = direct.gradient_job(self.phase.geometry, self.filters, self.taps, dy), list(self.padding)
        if winograd_setup.is_faster(self.phase.geometry, self.depth, self.outputs, repacks=False):
            geometry = forward_phase(self.op.window, self.x, dy, self.zeros).geometry
            winograd = winograd_setup.weight_gradient(geometry, self.filters, dy, self.memory)
            launches.append(launch(winograd))
            # The direct kernel then runs only if Winograd's sums have transposed out inexact.
            job = job._replace(partials=winograd.partials, parts=winograd.parts)
            job = job._replace(condition_count=winograd.parts * winograd_blocks(winograd), conditions=winograd.inexact)
        else:
            job = job._replace(partials=self.memory.scratch(job.parts, gradient.size))
        sizes = (len(gradient), self.depth, self.taps, self.taps * self.depth, self.depth)
        return [*launches, launch(job), launch(AddGradient(job.parts, gradient.size, job.partials, *sizes, gradient))]


class DepthwiseConvolver(_BaseConvolver):
    name = "depthwise"

    def bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        channels = self.op.groups
        one_panel = FilterView(self.weights, 1, channels, 1, 0, self.outputs * self.taps, 0)
        pack, packed = self.pack(phase, one_panel, channels, persistent)
        across = phase.geometry.across
        stride = Constexpr(across.stride if (across.taps, across.step) == (3, 1) and across.stride <= 2 else 0)
        return PackedLaunches([pack], [launch(Depthwise(phase.geometry, packed, epilogue, phase.target, stride))])

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        channels = self.op.groups
        count = min(depthwise_tasks(self.phase.geometry), max_tasks())
        partials = self.memory.scratch(count, gradient.size)
        total = AddGradient(count, gradient.size, partials, channels, 1, self.taps, 1, channels, gradient)
        return [launch(DepthwiseWeightGradient(self.phase.geometry, dy, partials, count)), launch(total)]


class MultiplierConvolver(DepthwiseConvolver):
    """Depthwise with a small channel multiplier m. The kernels see each pixel of y as m pixels, one for each filter."""

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        y, epilogue_launches = separate_epilogue(self.context, self.phase.target, epilogue)
        planar, parts = self.memory.scratch(*y.shape), []
        for index in range(self.outputs):
            phase = forward_phase(self.op.window, self.x, planar[..., index * self.op.groups :], self.zeros)
            phase = phase._replace(taps=phase.taps + index * self.taps)
            parts.append(self.bind(phase, self.filters, Epilogue(), persistent=True))
        interleaving = launch(Transpose(as_rows(y)[0], self.outputs, self.op.groups, planar, y))
        return PackedLaunches.joined([*parts, PackedLaunches([], [interleaving, *epilogue_launches])])

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        planar = self.memory.scratch(*dy.shape)
        deinterleaving = launch(Transpose(as_rows(dy)[0], self.op.groups, self.outputs, dy, planar))
        phases = (self.widened(ascending(each)) for each in backward_phases(self.op.window, planar, dx, self.zeros))
        parts = [self.bind(each, self.filters, each.aligned(epilogue), persistent) for each in phases]
        return PackedLaunches.joined([PackedLaunches([], [deinterleaving]), *parts])

    def widened(self, phase: Phase) -> Phase:
        """The same phase, reading each pixel of dy as m neighbouring pixels with m times as many taps."""
        old, count = phase.geometry.across, self.outputs
        across = old._replace(taps=old.taps * count, origin=old.origin * count, stride=count, extent=old.extent * count)
        taps = np.add.outer(phase.taps, np.arange(count) * self.taps).ravel()
        return phase._replace(geometry=phase.geometry._replace(across=across, channels=self.op.groups), taps=taps)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return DirectConvolver(self.context, self.op, self.x, dy).weight_gradient(dy, gradient)

"""Convolution as a matrix product on tensor cores, by our own kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import Conv
from caffe_core.precision import BFLOAT16
from caffe_core.synced_memory import address
from caffe_kernels.backend import Context, Launch, Memory, PackedLaunches, table
from caffe_kernels.binders.base import as_rows
from caffe_kernels.cuda.conv import jobs, tilings
from caffe_kernels.cuda.conv.jobs import Divisor, Numbers, Tiling, Walk
from caffe_kernels.cuda.runtime.autotune import quickest, spared
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.cuda.runtime.kernel import add_partials, launch
from caffe_kernels.geometry import (
    ConvGeometry,
    FilterView,
    Phase,
    backward_phases,
    filter_view,
    forward_phase,
    point_count,
)
from caffe_kernels.jobs import ABSENT, Epilogue, Job
from caffe_kernels.sizes import ceil_div, pixel_step, round_up

_MOST_PHASES = 16
_MOST_TAPS = 15  # on each axis, with a bit each in half a word; the last bit is outside every image


class Arithmetic(NamedTuple):
    forward: Numbers
    data_gradient: Numbers
    filter_gradient: Numbers  # Its kernel cannot fit float16 to the range.


_BITS_22, _BITS_16, _BITS_11, _BITS_8 = Numbers(2, True), Numbers(2, False), Numbers(1, True), Numbers(1, False)
# Forward's rounding decides which way a ReLU goes, so it needs more bits than the gradients, which are only summed.
_NUMBERS = {
    "fp32": Arithmetic(_BITS_22, _BITS_16, _BITS_16),
    "tf32": Arithmetic(_BITS_11, _BITS_11, _BITS_16),
    "fp16": Arithmetic(_BITS_11, _BITS_11, _BITS_16),
    "bf16": Arithmetic(_BITS_8, _BITS_8, _BITS_8),
}


class Order(NamedTuple):
    """The terms of a geometry's sum. All the taps of a few channels come together, so that the cache serves them."""

    read: int  # channels at a time
    channels: Array
    taps: Array
    reads: Array  # as `Convolve.taps`

    @classmethod
    def of(cls, geometry: ConvGeometry, depth: int, numbers: Numbers) -> "Order":
        down, across, step, depth = geometry.down, geometry.across, numbers.step, round_up(depth, 4)
        read = 8 if numbers.narrow and _is_aligned(geometry.x, 8) and depth % 8 == 0 else 4
        channels, taps = np.indices((depth, down.taps * across.taps)).reshape(2, -1)
        order = np.lexsort((channels, taps, channels // step))
        channels, taps = channels[order], taps[order]
        rows, columns = np.divmod(taps[::read], max(across.taps, 1))
        reads = np.full((round_up(len(taps) + 2 * step, step) // read, 2), (0, 1 << _MOST_TAPS))
        pixels = rows * down.step * across.extent + columns * across.step
        reads[: len(rows), 0] = pixels * geometry.channels + channels[::read]
        reads[: len(rows), 1] = 1 << rows | 1 << 16 + columns
        return cls(read, channels, taps, reads)


class TensorCoreConvolver:
    name = "tensor cores"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.memory, self.op, self.x, self.y = context.memory, op, x, y
        self.weights, self.backward = context.data_to_pack(op.weights), context.backward
        narrow = x.dtype == BFLOAT16
        self.numbers = Arithmetic(*(each._replace(narrow=narrow) for each in _NUMBERS[context.precision]))
        self.padded_x: Array = None

    @staticmethod
    def accepts(op: Conv, x: Shape, y: Shape) -> bool:
        in_fours = op.groups == 1 or x[3] % (4 * op.groups) == y[3] % (4 * op.groups) == 0
        small = max(op.window.kernel) <= _MOST_TAPS and max(x[3], y[3]) < 1 << 16
        countable = all(math.prod(each[:3]) * round_up(each[3], 8) < 2**31 - 2**20 for each in (x, y))
        phases = math.prod(op.window.stride)
        return current_gpu_properties().capability >= 80 and in_fours and small and countable and phases <= _MOST_PHASES

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        padding, self.padded_x = self._in_fours(self.x, self.memory.keep if self.backward else self.memory.scratch)
        phase = forward_phase(self.op.window, self.padded_x, self.y, ABSENT)
        packing, product = self._bind(
            phase, filter_view(self.op, self.weights, turned=False), epilogue, persistent=True
        )
        return PackedLaunches(packing, padding + product)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        (padding, dy), filters = (
            self._in_fours(dy, self.memory.scratch),
            filter_view(self.op, self.weights, turned=True),
        )
        phases = backward_phases(self.op.window, dy, dx, ABSENT)
        sweeps = [self._bind(phase, filters, phase.aligned(epilogue), persistent) for phase in phases]
        return PackedLaunches.joined([PackedLaunches([], padding), *sweeps])

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return self.weight_and_bias_gradients(dy, gradient, ABSENT)

    def weight_and_bias_gradients(self, dy: Array, gradient: Array, bias_gradient: Array) -> list[Launch]:
        numbers, groups = self.numbers.filter_gradient, self.op.groups
        padding, x = self._in_fours(self.x, self.memory.scratch) if self.padded_x is None else ([], self.padded_x)
        padding_dy, dy = self._in_fours(dy, self.memory.scratch) if numbers.narrow else ([], dy)
        geometry, depth, outputs = (
            forward_phase(self.op.window, x, dy, ABSENT).geometry,
            gradient.shape[1],
            len(gradient) // groups,
        )
        order = Order.of(geometry, depth, numbers)
        # A thread's two rows are stored side by side. They are terms 8 apart, or else 2.
        apart = 8 if numbers.narrow else 2
        terms, steps = round_up(len(order.taps), 2 * apart), ceil_div(point_count(geometry), numbers.step)
        in_order = np.lexsort((order.taps, order.channels))[: gradient[0].size]
        places = np.arange(terms).reshape(-1, apart, 2).swapaxes(1, 2).ravel()[in_order]
        reads = table(self.memory, order.reads)

        def way(tiling: Tiling, parts: int, memory: Memory) -> PackedLaunches:
            partials = memory.scratch(parts, len(gradient), terms)
            sizes = (parts, ceil_div(steps, parts), Walk.of(geometry, pools=False), groups, depth, outputs, terms)
            product = jobs.WeightGradient(tiling, *sizes, reads, dy, pixel_step(dy), partials, ABSENT)
            totals = [add_partials(memory, partials, places, spared(gradient, memory))]
            if bias_gradient is not None:
                product = product._replace(column_sums=memory.scratch(product.shares, len(gradient), 1))
                totals.append(
                    add_partials(memory, product.column_sums, np.zeros(1, int), spared(bias_gradient, memory))
                )
            return PackedLaunches([], [launch(product), *totals])

        product = tilings.Product(numbers, order.read, groups, terms, outputs, steps)
        return padding + padding_dy + self._quickest(way, geometry, product, tilings.for_a_long_sum(product))

    def _in_fours(self, x: Array, allocate: Callable[..., Array]) -> tuple[list[Launch], Array]:
        """The array with zeros after its channels, since threads read four at a time."""
        if x.shape[3] % 4 == 0 and _is_aligned(x, 4):
            return [], x
        padded = allocate(*x.shape[:3], round_up(x.shape[3], 4), dtype=x.dtype)
        return [launch(jobs.Widen(*as_rows(x), x, pixel_step(x), padded))], padded

    def _bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, persistent: bool) -> PackedLaunches:
        numbers = self.numbers.forward if persistent else self.numbers.data_gradient
        geometry, (_, groups, outputs, depth, *_) = phase.geometry, filters
        order, walk = Order.of(geometry, depth, numbers), Walk.of(geometry, self.op.pools)
        steps, reads = ceil_div(len(order.taps), numbers.step), table(self.memory, order.reads)
        sources = np.full(steps * numbers.step, -1)
        offsets = order.channels * filters.depth_step + phase.taps[order.taps]
        sources[: len(offsets)] = np.where(order.channels < depth, offsets, -1)
        allocate = self.memory.keep if persistent else self.memory.scratch
        packing, packed = self._pack(filters, sources, epilogue.scale, numbers, allocate)

        def way(tiling: Tiling, parts: int, memory: Memory) -> PackedLaunches:
            tiles = groups * tiling.tiles(walk.rows, outputs)
            across = Divisor.of(ceil_div(outputs, tiling.columns))
            sizes = (parts, ceil_div(steps, parts), walk, groups, depth, outputs, across, steps)
            job = jobs.Convolve(tiling, *sizes, reads, *packed, epilogue, phase.target)
            if parts > 1:
                job = job._replace(
                    partials=memory.scratch(tiles, parts, tiling.rows, tiling.columns),
                    arrivals=memory.keep(tiles, 4 * tiling.teams),
                )
            return PackedLaunches([], [launch(job)])

        product = tilings.Product(numbers, order.read, groups, walk.rows, outputs, steps)
        return PackedLaunches(packing, self._quickest(way, geometry, product, tilings.for_a_short_sum(product)))

    def _pack(
        self, filters: FilterView, sources: Array, scale: Array, numbers: Numbers, allocate: Callable[..., Array]
    ) -> tuple[list[Launch], tuple[Array, jobs.TermScales, Array]]:
        """The launches, and what they leave: the filters, and for float16 the terms' scales and the restorers."""
        tiling, terms, groups = Tiling(numbers, 4, 32, 1, 3), len(sources), filters.groups
        columns = groups * terms // numbers.step * round_up(filters.outputs, numbers.span) + tilings.MOST_COLUMNS
        packed = allocate(columns * numbers.step * numbers.terms // 2)
        term_scales, restorers = jobs.TermScales(), ABSENT
        if numbers.half:
            term_scales = jobs.TermScales(allocate(groups * max(terms, 1)), allocate(groups, dtype=np.uint32))
            restorers = allocate(groups * filters.outputs)
        weights = jobs.Weights(filters, terms, table(self.memory, sources), scale, term_scales)
        work: list[Job] = [jobs.FitTerms(tiling, weights)] if numbers.half and terms else []
        work += (
            [jobs.CompareTerms(tiling, weights), jobs.FitFilters(tiling, weights, restorers)] if numbers.half else []
        )
        work += [jobs.PackFilters(tiling, weights, restorers, packed)] if terms else []
        return list(map(launch, work)), (packed, term_scales, restorers)

    def _quickest(
        self,
        way: Callable[[Tiling, int, Memory], PackedLaunches],
        geometry: ConvGeometry,
        product: tilings.Product,
        options: Sequence[tuple[Tiling, int]],
    ) -> list[Launch]:
        ways = [functools.partial(way, *option) for option in options]
        return quickest((product, geometry._replace(x=ABSENT), options), ways, self.memory, repacks=False).computing


def _is_aligned(array: Array, count: int) -> bool:
    return pixel_step(array) % count == 0 and address(array) % (count * array.itemsize) == 0

"""Convolution as a matrix product on tensor cores, by our own kernels."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv
from caffe_kernels.backend import Context, Launch, Memory, Packed
from caffe_kernels.binders.base import as_rows
from caffe_kernels.cuda import jobs
from caffe_kernels.cuda.driver import current_card
from caffe_kernels.cuda.jobs import STEP, Divisor, Tiling, Walk
from caffe_kernels.cuda.kernel import launch, table
from caffe_kernels.cuda.race import quickest
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import ceil_div, round_up
from caffe_kernels.sweep import FilterView, Phase, Sweep, backward_phases, filter_view, forward_phase, point_count

_COLUMNS = (128, 96, 64, 32, 16)
_TEAMS_FOR_EACH_PROCESSOR = 4
_LONGEST_SUM = 160  # steps; tensor cores round each sum towards zero, which adds up
_MOST_PHASES = 16
_MOST_TAPS = 15  # on each axis, with a bit each in half a word; the last bit is outside every image


class Numbers(NamedTuple):
    """What each factor is rounded to: so many float16 numbers if `half`, and else bfloat16 ones."""

    terms: int
    half: bool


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
    """The terms of a sweep's sum. All the taps of a few channels come together, so that the cache serves them."""

    channels: Array
    taps: Array
    reads: Array  # as `Convolve.taps`

    @classmethod
    def of(cls, sweep: Sweep, depth: int) -> "Order":
        down, across = sweep.down, sweep.across
        channels, taps = np.indices((round_up(depth, 4), down.taps * across.taps)).reshape(2, -1)
        order = np.lexsort((channels, taps, channels // STEP))
        channels, taps = channels[order], taps[order]
        rows, columns = np.divmod(taps[::4], max(across.taps, 1))
        reads = np.full((round_up(len(taps) + 2 * STEP, STEP) // 4, 2), (0, 1 << _MOST_TAPS))
        pixels = rows * down.step * across.extent + columns * across.step
        reads[: len(rows), 0] = pixels * sweep.channels + channels[::4]
        reads[: len(rows), 1] = 1 << rows | 1 << 16 + columns
        return cls(channels, taps, reads)


class TensorCoreConvolver:
    name = "tensor cores"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.memory, self.op, self.x, self.y = context, context.memory, op, x, y
        self.weights = context.data(op.weights)
        self.padded_x: Array = None

    @staticmethod
    def accepts(op: Conv, x: Array, y: Array) -> bool:
        in_fours = op.groups == 1 or x.shape[3] % (4 * op.groups) == y.shape[3] % (4 * op.groups) == 0
        small = max(op.window.kernel) <= _MOST_TAPS and max(x.shape[3], y.shape[3]) < 1 << 16
        countable = all(as_rows(each)[0] * round_up(each.shape[3], 8) < 2**31 - 2**20 for each in (x, y))
        phases = math.prod(op.window.stride)
        return current_card().capability >= 80 and in_fours and small and countable and phases <= _MOST_PHASES

    def forward(self, epilogue: Epilogue) -> Packed:
        padding, self.padded_x = self._in_fours(self.x)
        phase = forward_phase(self.op.window, self.padded_x, self.y, ABSENT)
        packing, product = self._bind(phase, filter_view(self.op, self.weights, turned=False), epilogue, lasting=True)
        return Packed(packing, padding + product)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, lasting: bool = False) -> Packed:
        (launches, dy), packing = self._in_fours(dy), []
        for phase in backward_phases(self.op.window, dy, dx, ABSENT):
            bound = self._bind(phase, filter_view(self.op, self.weights, turned=True), phase.aligned(epilogue), lasting)
            packing += bound.packing
            launches += bound.computing
        return Packed(packing, launches)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        padding, x = self._in_fours(self.x) if self.padded_x is None else ([], self.padded_x)
        sweep, groups = forward_phase(self.op.window, x, dy, ABSENT).sweep, self.op.groups
        depth, outputs = gradient.shape[1], len(gradient) // groups
        order = Order.of(sweep, depth)
        terms, steps, reads = len(order.taps), ceil_div(point_count(sweep), STEP), table(self.memory, order.reads)
        in_order = np.lexsort((order.taps, order.channels))[: gradient[0].size]
        places = table(self.memory, np.arange(terms).reshape(-1, 2, 2).swapaxes(1, 2).ravel()[in_order])
        numbers = _NUMBERS[self.context.precision].filter_gradient

        def way(tiling: Tiling, parts: int, memory: Memory) -> Packed:
            partials = memory.scratch(parts, len(gradient), terms)
            shares = (parts, ceil_div(steps, parts), Walk.of(sweep))
            target = gradient if memory is self.memory else memory.scratch(*gradient.shape)
            product = jobs.Correlate(tiling, *shares, groups, depth, outputs, terms, reads, dy, dy.shape[3], partials)
            total = jobs.AddPartials(
                gradient.size, len(in_order), places, terms, parts, partials[0].size, partials, target
            )
            return Packed([], [launch(product), launch(total)])

        return padding + self._quickest(way, numbers, sweep, (terms, outputs, steps), _shares_of_a_long_sum).computing

    def _in_fours(self, x: Array) -> tuple[list[Launch], Array]:
        """The array with zeros after its channels, since threads read four at a time."""
        if x.shape[3] % 4 == 0:
            return [], x
        padded = self.memory.keep(*x.shape[:3], round_up(x.shape[3], 4))
        return [launch(jobs.Widen(*as_rows(x), x, padded))], padded

    def _bind(self, phase: Phase, filters: FilterView, epilogue: Epilogue, lasting: bool) -> Packed:
        sweep, (_, groups, outputs, depth, *_), order = phase.sweep, filters, Order.of(phase.sweep, filters.depth)
        steps, reads = ceil_div(len(order.taps), STEP), table(self.memory, order.reads)
        sources = np.full(steps * STEP, -1)
        offsets = order.channels * filters.depth_step + phase.taps[order.taps]
        sources[: len(offsets)] = np.where(order.channels < depth, offsets, -1)
        numbers = (
            _NUMBERS[self.context.precision].forward if lasting else _NUMBERS[self.context.precision].data_gradient
        )
        allocate, tiling = self.memory.keep if lasting else self.memory.scratch, Tiling(_COLUMNS[-1], 1, *numbers)
        panels = allocate((groups * steps * round_up(outputs, 16) + _COLUMNS[0]) * STEP * tiling.terms // 2)
        packing, scale, restorers = [], epilogue.scale, ABSENT
        if tiling.half:
            scale, restorers, used = (
                allocate(groups * outputs),
                allocate(groups * outputs),
                np.sort(sources[sources >= 0]),
            )
            fit = jobs.FitFilters(
                tiling, filters, len(used), table(self.memory, used), epilogue.scale, scale, restorers
            )
            packing.append(launch(fit))
        packing.append(launch(jobs.PackPanels(tiling, filters, steps, table(self.memory, sources), scale, panels)))

        def way(tiling: Tiling, parts: int, memory: Memory) -> Packed:
            tiles = groups * tiling.tiles(point_count(sweep), outputs)
            across = Divisor.of(ceil_div(outputs, tiling.columns))
            sizes = (parts, ceil_div(steps, parts), Walk.of(sweep), groups, depth, outputs, across, steps)
            job = jobs.Convolve(tiling, *sizes, reads, panels, restorers, epilogue, phase.target)
            if parts > 1:
                job = job._replace(
                    partials=memory.scratch(tiles, parts, tiling.rows, tiling.columns), arrivals=memory.keep(tiles)
                )
            return Packed([], [launch(job)])

        product = self._quickest(way, numbers, sweep, (point_count(sweep), outputs, steps), _shares_of_a_short_sum)
        return Packed(packing, product.computing)

    def _quickest(
        self,
        way: Callable[[Tiling, int, Memory], Packed],
        numbers: Numbers,
        sweep: Sweep,
        size: tuple[int, int, int],
        shares: Callable[[float, int], Iterator[int]],
    ) -> Packed:
        """Race the likely tilings of a product of so many rows, columns and steps."""
        rows, columns, steps = size
        slots = _TEAMS_FOR_EACH_PROCESSOR * current_card().processors
        widest = min(_COLUMNS, key=lambda width: ceil_div(columns, width) * (width + 32))
        options = set()
        for width in _COLUMNS[_COLUMNS.index(widest) :]:
            for teams in (1, 2)[: 1 + (rows > 64)]:
                tiling = Tiling(width, teams, *numbers)
                waves = teams * self.op.groups * tiling.tiles(rows, columns) / slots
                if width == widest or (width > 16 and waves < 4 - teams):
                    options |= {
                        (tiling, max(parts, ceil_div(steps, _LONGEST_SUM), 1)) for parts in shares(waves, steps)
                    }
        ways = [functools.partial(way, *option) for option in sorted(options)]
        key = shares.__name__, size, sweep._replace(x=ABSENT), sorted(options)
        return quickest(key, ways, self.memory, repacks=False)


def _shares_of_a_short_sum(waves: float, steps: int) -> Iterator[int]:
    """Numbers of blocks that might share each tile, if the tiles alone fill the card so many times."""
    yield 1
    yield from (parts for parts in (2, 3, 4, 8, 16) if parts * waves < 3 - (parts > 3) * 2 and steps >= 2 * parts)


def _shares_of_a_long_sum(waves: float, steps: int) -> Iterator[int]:
    fewest = math.ceil(ceil_div(steps, _LONGEST_SUM) * waves)
    yield from (max(min(int(filled / waves), steps // 2), 1) for filled in (fewest - 0.5, fewest, fewest + 1))

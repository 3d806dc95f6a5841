"""Deciding where Winograd's convolution beats the direct one, and making its jobs."""

import math

from caffe_core import Array, get_threads
from caffe_kernels.backend import Memory, PackedLaunches
from caffe_kernels.cpu.conv.microkernel import ROWS, best_width
from caffe_kernels.cpu.conv.winograd import TransformFilters, Winograd
from caffe_kernels.cpu.conv.winograd_gradient import WinogradWeightGradient, winograd_blocks
from caffe_kernels.cpu.conv.winograd_tiles import Images, Tiles
from caffe_kernels.cpu.jit.cook_toom import POINTS, SIDE
from caffe_kernels.cpu.jit.language import Constexpr
from caffe_kernels.cpu.runtime.kernel import launch
from caffe_kernels.geometry import ConvGeometry, FilterView, Phase, point_count, tap_count
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import ceil_div, even_block, round_up

# The costs of transforming one channel of a tile and of fetching one weight from memory, counted in multiply-adds.
_TRANSFORM_COST, _FETCH_COST = 350, 24
_CACHED_FLOATS = 160_000  # A task's transformed patches and results should fit in this much of L2.
_FEWEST_TILES = 8 * ROWS  # If the filters do not fit in L2, a task needs this many tiles to hide fetching them.
_GRADIENT_CHUNK, _GRADIENT_BLOCK = 64, 128


def is_faster(geometry: ConvGeometry, depth: int, outputs: int, repacks: bool) -> bool:
    """Compares the two methods' estimated costs. With `repacks`, every pass also packs the weights."""
    axes = (geometry.down, geometry.across)
    if {axis.taps for axis in axes} not in ({3}, {5}) or any(axis.stride != 1 or abs(axis.step) != 1 for axis in axes):
        return False
    tiles, weights = _tiles(geometry).total, depth * outputs
    fetch = _FETCH_COST * weights * (3 if repacks else 1)
    direct = max(point_count(geometry) * weights, fetch) * tap_count(geometry)
    return max(round_up(tiles, ROWS) * weights, fetch) * POINTS + tiles * (depth + outputs) * _TRANSFORM_COST < direct


def bind(phase: Phase, filters: FilterView, packed: Array, transformed: Array, epilogue: Epilogue) -> PackedLaunches:
    """The launch that transforms the packed filters, and the launch that convolves with the result."""
    groups, depth, outputs = filters.groups, filters.depth, filters.outputs
    tiles, taps = _tiles(phase.geometry), Constexpr(phase.geometry.down.taps)
    width, threads = best_width(outputs), get_threads()
    panels = ceil_div(outputs, width)
    fewest = _FEWEST_TILES if transformed.size > _CACHED_FLOATS * groups else ROWS
    blocks = ceil_div(tiles.total, max(_CACHED_FLOATS // (POINTS * (depth + width)), fewest))
    slices = min(ceil_div(threads, blocks * groups), panels)
    if blocks * groups * slices < 8 * threads:  # With few tasks, every thread must get the same number.
        blocks = round_up(blocks, threads // math.gcd(threads, groups * slices))
    block = round_up(ceil_div(tiles.total, blocks), ROWS)
    x, y = _inputs(phase.geometry), _outputs(phase.geometry, phase.target)
    transform = TransformFilters(groups * panels, depth * width, packed, transformed, taps)
    job = Winograd(tiles, x, y, groups, depth, outputs, packed, transformed, epilogue, block, slices, taps, width)
    return PackedLaunches([launch(transform)], [launch(job)])


def weight_gradient(geometry: ConvGeometry, filters: FilterView, dy: Array, memory: Memory) -> WinogradWeightGradient:
    """`geometry` is the forward pass's, with dy in the place of y."""
    tiles, taps, width = _tiles(geometry), Constexpr(geometry.down.taps), best_width(filters.depth)
    images, sizes = (_inputs(geometry), _outputs(geometry, dy)), (filters.groups, filters.depth, filters.outputs)
    block = even_block(filters.outputs, _GRADIENT_BLOCK, 16), even_block(filters.depth, _GRADIENT_BLOCK, width)
    job = WinogradWeightGradient(tiles, *images, *sizes, ABSENT, 1, ABSENT, _GRADIENT_CHUNK, *block, taps, width)
    parts = min(ceil_div(4 * get_threads(), winograd_blocks(job)), ceil_div(tiles.total, _GRADIENT_CHUNK))
    partials = memory.scratch(parts, math.prod(sizes) * tap_count(geometry))
    chunk = even_block(ceil_div(tiles.total, parts), _GRADIENT_CHUNK, 1)
    inexact = memory.scratch(parts * winograd_blocks(job))
    return job._replace(partials=partials, parts=parts, inexact=inexact, chunk=chunk)


def _tiles(geometry: ConvGeometry) -> Tiles:
    side = SIDE + 1 - geometry.down.taps
    down, across = ceil_div(geometry.down.points, side), ceil_div(geometry.across.points, side)
    return Tiles(geometry.images * down * across, down, across, side)


def _inputs(geometry: ConvGeometry) -> Images:
    down, across, channels = geometry.down, geometry.across, geometry.channels
    steps = down.extent * across.extent * channels, across.extent * channels, channels
    return Images(geometry.x, down.extent, across.extent, *steps, geometry.zeros, down.origin, across.origin)


def _outputs(geometry: ConvGeometry, y: Array) -> Images:
    steps = geometry.image_step, geometry.down.target_step, geometry.across.target_step
    return Images(y, geometry.down.points, geometry.across.points, *steps, geometry.zeros)

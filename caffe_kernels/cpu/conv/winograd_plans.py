"""Sizing Winograd's kernels, and judging where they beat the direct ones."""

import math

from caffe_core import Array, get_threads
from caffe_kernels.backend import Launch, Memory
from caffe_kernels.cpu.conv.cook_toom import SIDE
from caffe_kernels.cpu.conv.microkernel import ROWS, best_width
from caffe_kernels.cpu.conv.winograd import TransformFilters, Winograd
from caffe_kernels.cpu.conv.winograd_gradient import WinogradGradient, gradient_blocks
from caffe_kernels.cpu.conv.winograd_tiles import POINTS, Images, Tiles
from caffe_kernels.cpu.jit.language import Width
from caffe_kernels.cpu.runtime.kernel import launch
from caffe_kernels.geometry import ConvGeometry, FilterView, Phase, point_count, tap_count
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import ceil_div, even_block, round_up

# In the time of one multiply-add: to transform one channel of a tile, and to fetch one weight from memory.
_TRANSFORM_COST, _FETCH_COST = 350, 24
_CACHED_FLOATS = 160_000  # of a task's patches and products, for the second cache
_FEWEST_TILES = 8 * ROWS  # for a task whose filters do not fit there, so that they arrive in time
_GRADIENT_CHUNK, _GRADIENT_BLOCK = 64, 128


def pays(geometry: ConvGeometry, depth: int, outputs: int, repacks: bool) -> bool:
    axes = (geometry.down, geometry.across)
    if {axis.taps for axis in axes} not in ({3}, {5}) or any(axis.stride != 1 or abs(axis.step) != 1 for axis in axes):
        return False
    tiles, weights = _tiles(geometry).total, depth * outputs
    fetch = _FETCH_COST * weights * (3 if repacks else 1)
    direct = max(point_count(geometry) * weights, fetch) * tap_count(geometry)
    return max(round_up(tiles, ROWS) * weights, fetch) * POINTS + tiles * (depth + outputs) * _TRANSFORM_COST < direct


def bind(
    phase: Phase, filters: FilterView, packed: Array, transformed: Array, epilogue: Epilogue
) -> tuple[Launch, Launch]:
    """The launch that transforms packed filters, and the convolution with those."""
    geometry, tiles, width, taps = (
        phase.geometry,
        _tiles(phase.geometry),
        best_width(filters.outputs),
        Width(phase.geometry.down.taps),
    )
    panels, tasks = ceil_div(filters.outputs, width), 2 * get_threads()
    block = _CACHED_FLOATS // (POINTS * (filters.depth + width))
    if transformed.size > _CACHED_FLOATS * filters.groups:
        block = max(block, _FEWEST_TILES)
    blocks = ceil_div(tiles.total, max(block, ROWS))
    shares = min(ceil_div(get_threads(), blocks * filters.groups), panels)
    if blocks * filters.groups * shares < 4 * tasks:  # So few must come out even.
        blocks = round_up(blocks, get_threads() // math.gcd(get_threads(), filters.groups * shares))
    sizes, cuts = (
        (filters.groups, filters.depth, filters.outputs),
        (round_up(ceil_div(tiles.total, blocks), ROWS), shares),
    )
    return (
        launch(TransformFilters(filters.groups * panels, filters.depth * width, packed, transformed, taps)),
        launch(
            Winograd(
                tiles,
                _patches(geometry),
                _results(geometry, phase.target),
                *sizes,
                packed,
                transformed,
                epilogue,
                *cuts,
                taps,
                width,
            )
        ),
    )


def weight_gradient(geometry: ConvGeometry, filters: FilterView, dy: Array, memory: Memory) -> WinogradGradient:
    """The geometry is that from x to dy."""
    tiles, width, sizes = _tiles(geometry), best_width(filters.depth), (filters.groups, filters.depth, filters.outputs)
    blocks = even_block(filters.outputs, _GRADIENT_BLOCK, 16), even_block(filters.depth, _GRADIENT_BLOCK, width)
    images = _patches(geometry), _results(geometry, dy)
    job = WinogradGradient(
        tiles, *images, *sizes, ABSENT, 1, ABSENT, _GRADIENT_CHUNK, *blocks, Width(geometry.down.taps), width
    )
    count = min(ceil_div(4 * get_threads(), gradient_blocks(job)), ceil_div(tiles.total, _GRADIENT_CHUNK))
    partials = memory.scratch(count, math.prod(sizes) * tap_count(geometry))
    chunk = even_block(ceil_div(tiles.total, count), _GRADIENT_CHUNK, 1)
    return job._replace(
        partials=partials, parts=count, inexact=memory.scratch(count * gradient_blocks(job)), chunk=chunk
    )


def _tiles(geometry: ConvGeometry) -> Tiles:
    side = SIDE + 1 - geometry.down.taps
    down, across = ceil_div(geometry.down.points, side), ceil_div(geometry.across.points, side)
    return Tiles(geometry.images * down * across, down, across, side)


def _patches(geometry: ConvGeometry) -> Images:
    down, across, line = geometry.down, geometry.across, geometry.across.extent * geometry.channels
    return Images(
        geometry.x,
        down.extent,
        across.extent,
        down.extent * line,
        line,
        geometry.channels,
        geometry.zeros,
        down.origin,
        across.origin,
    )


def _results(geometry: ConvGeometry, y: Array) -> Images:
    down, across = geometry.down, geometry.across
    return Images(
        y, down.points, across.points, geometry.image_step, down.target_step, across.target_step, geometry.zeros
    )

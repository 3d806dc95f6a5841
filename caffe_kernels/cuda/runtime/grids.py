"""How a job is spread over the card: the values that a thread moves at once, the grid and the block."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe_core import Array, Shape
from caffe_core.precision import BFLOAT16
from caffe_core.synced_memory import address
from caffe_kernels import jobs
from caffe_kernels.cuda.conv import jobs as own_jobs
from caffe_kernels.cuda.runtime.driver import MOST_BLOCKS_DOWN, current_gpu_properties
from caffe_kernels.cuda.runtime.sources import pooling_constants
from caffe_kernels.sizes import ceil_div, pixel_step, round_up

_THREADS = 256  # in a block; THREADS in common.cuh
_HEAVY_BLOCKS_FOR_EACH_PROCESSOR = 2
_ROWS_AT_ONCE = 4  # AT_ONCE in channels.cu
_TRANSPOSED_TILE = 32 * 32


def parts(rows: int, channels: int, at_once: int = _ROWS_AT_ONCE) -> int:
    """A kernel that sums has as many blocks as run at once, so that there is little left to add up."""
    (across, down), _ = _over_rows(ceil_div(rows, at_once), channels, 1 if channels % 4 else 4)
    return min(down, ceil_div(_HEAVY_BLOCKS_FOR_EACH_PROCESSOR * current_gpu_properties().processors, across))


def vector_width(job: Any, arrays: Sequence[Array]) -> int:
    """Up to 16 bytes move at once, where all is aligned for that."""
    arrays = [array for array in arrays if array.dtype in (np.float32, BFLOAT16)]
    unit = math.gcd(_channel_unit(job), *(pixel_step(array) for array in arrays if not array.flags.c_contiguous))
    for width in (8, 4) if any(array.dtype == BFLOAT16 for array in arrays) else (4,):
        if unit % width == 0 and all(address(array) % min(16, width * array.itemsize) == 0 for array in arrays):
            return width
    return 1


def _channel_unit(job: Any) -> int:
    """A number that the width must divide."""
    match job:
        case jobs.Copy():
            return math.gcd(job.channels, job.x_step, job.y_step)
        case own_jobs.Convolve():
            return job.outputs
        case own_jobs.WeightGradient():
            return math.gcd(job.dy_step, round_up(job.outputs, 4))
        case own_jobs.Depthwise() | own_jobs.DepthwiseWeightGradient():  # Eight lanes would not fit in registers.
            return math.gcd(job.channels, 4)
    return getattr(job, "channels", 8)


def shared_bytes(job: Any) -> int:
    is_product = isinstance(job, own_jobs.Convolve | own_jobs.WeightGradient)
    return min(job.share, job.constants.stages) * job.constants.stage_bytes if is_product else 0


def grid_and_block(job: Any, width: int) -> tuple[Shape, Shape]:
    match job:
        case jobs.AdvanceCounter():
            return (1,), (1,)
        case jobs.Transpose():
            tiles = ceil_div(job.rows * job.columns, _TRANSPOSED_TILE) * job.images
            return (min(tiles, 32 * current_gpu_properties().processors),), (_THREADS,)
        case own_jobs.Convolve() | own_jobs.WeightGradient():
            rows = job.walk.rows if isinstance(job, own_jobs.Convolve) else job.terms
            return (job.constants.tiles(rows, job.outputs), job.groups, job.parts), (2 * job.constants.rows,)
        case own_jobs.PackFilters():
            span, step, filters = job.constants.numbers.span, job.constants.numbers.step, job.weights.filters
            return (job.weights.terms // step, ceil_div(filters.outputs, span), filters.groups), (span * step // 8,)
        case own_jobs.FitTerms():
            grid, block = _shared_down(job.weights.terms, 32)
            return (*grid, job.weights.filters.groups), block
        case own_jobs.CompareTerms():
            return (job.weights.filters.groups,), (1, _THREADS)
        case own_jobs.FitFilters():
            filters, terms = job.weights.filters, job.weights.terms
            return (filters.outputs, filters.groups), (1, min(round_up(terms // 4 + 1, 32), _THREADS))
        case own_jobs.Widen():
            return (ceil_div(job.pixels * ceil_div(job.depth, 4), 4 * _THREADS),), (_THREADS,)
        case own_jobs.AddPartials():
            return _shared_down(job.size, min(1 << (ceil_div(job.parts, 8) - 1).bit_length(), 32))
        case jobs.Coefficients() | jobs.ChannelGradients():
            return _shared_down(job.channels, 64)
        case jobs.Softmax() | jobs.SoftmaxGradient() | jobs.TopK():
            return _along_rows(job.rows, job.channels)
        case jobs.Evaluate():
            return _along_rows(job.rows * ceil_div(job.channels, job.piece), job.piece // width)
        case jobs.FactorGradient():
            return _shared_rows(job.rows, job.channels // width)
        case jobs.Pooling() if pooling_constants(job)["SHARED"]:
            return _shared_rows(job.rows, job.channels // width)
        case jobs.PoolingGradient():
            down, across, side = job.pooling.down, job.pooling.across, pooling_constants(job)["PATCH"]
            patches = math.prod(ceil_div(axis.size + axis.pad, side) for axis in (down, across))
            return _over_rows(job.rows // (down.size * across.size) * patches, job.channels, width)
    at_once = _ROWS_AT_ONCE if isinstance(job, jobs.ApplyEpilogue | jobs.InputGradient | jobs.ActivationGradient) else 1
    grid, block = _over_rows(ceil_div(job.rows, at_once), job.channels, width)
    summed_parts = getattr(getattr(job, "sums", job), "parts", 0)  # Each row of blocks leaves one.
    return (grid[0], summed_parts or grid[1]), block


def _shared_down(results: int, sharing: int) -> tuple[Shape, Shape]:
    """So many threads, along the block's second axis, work on each result."""
    return (ceil_div(results, _THREADS // sharing),), (_THREADS // sharing, sharing)


def _along_rows(rows: int, lanes: int) -> tuple[Shape, Shape]:
    """As rows.cuh has them."""
    grid, block = _shared_down(rows, min(1 << (ceil_div(lanes, 2) - 1).bit_length(), _THREADS))
    return grid, block[::-1]


def _shared_rows(rows: int, lanes: int) -> tuple[Shape, Shape]:
    """A block for a few lanes of each row. With little work it takes fewer, so that there are more blocks."""
    grid, block = _shared_down(lanes, 128 if rows * lanes < 8 * current_gpu_properties().processors else 32)
    return (*grid, min(rows, MOST_BLOCKS_DOWN)), block


def _over_rows(rows: int, channels: int, width: int) -> tuple[Shape, Shape]:
    """Threads keep to their channels and stride over the rows, so neighbours touch neighbouring memory."""
    lanes = channels // width
    across = ceil_div(lanes, min(256 // width, 64))
    block_width = lanes if across == 1 else ceil_div(lanes, 8 * across) * 8
    height = _THREADS // block_width
    return (across, min(ceil_div(rows, height), MOST_BLOCKS_DOWN)), (block_width, height)

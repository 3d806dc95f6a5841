"""Launching a job's kernel: its vector width, its grid, and its compiled code."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from caffe_core import Array, Shape, caffe_copy
from caffe_core.progress import report_progress
from caffe_core.synced_memory import address
from caffe_kernels import jobs
from caffe_kernels.backend import NARROW, Launch, Memory
from caffe_kernels.cuda.dependencies import Declared
from caffe_kernels.cuda.driver import MOST_BLOCKS_DOWN, Module, current_card
from caffe_kernels.cuda.jobs import (
    AddPartials,
    Convolve,
    Correlate,
    Depthwise,
    DepthwiseFilterGradient,
    FitFilters,
    PackFilters,
    Widen,
)
from caffe_kernels.cuda.nvrtc import machine_code
from caffe_kernels.cuda.sources import Constant, constants_of, pooling_constants, source_of, translation_unit
from caffe_kernels.sizes import ceil_div, pixel_step, round_up

_THREADS = 256  # in a block; THREADS in common.cuh
_BLOCKS_FOR_EACH_PROCESSOR = 8  # as many as can be resident
_HEAVY_BLOCKS_FOR_EACH_PROCESSOR = 2
_ROWS_AT_ONCE = 4  # AT_ONCE in channels.cu
_TOTALS_BLOCK = (4, _THREADS // 4)  # channels, and the threads that share each one's partial sums
_TRANSPOSED_TILE = 32 * 32


def launch(job: Any) -> Launch:
    source, width = source_of(job), _width(job)
    module = _module(source.file, current_card().architecture, WIDTH=width, **constants_of(job))
    run = module.bind(source.function, *_geometry(job, width), _shared_bytes(job), jobs.encode(job))
    written = [getattr(job, name) for name in source.writes.split()]
    return Declared(run, list(_arrays(job)), list(_arrays(written)))


def _arrays(fields: Iterable[Any]) -> Iterator[Array]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _arrays(field)
        elif hasattr(field, "flags"):
            yield field


def table(memory: Memory, numbers: Array) -> Array:
    """Whole numbers from the host, as int32 on the GPU."""
    words = memory.keep(numbers.size + 1).view(np.int32)
    caffe_copy(np.append(numbers, 0), words)  # An empty table needs an address too.
    return words


def add_partials(memory: Memory, partials: Array, places: Array, gradient: Array) -> Launch:
    """`partials` is (parts, filters, terms), and `places` says which term each weight of a filter is."""
    count, filters, terms = partials.shape
    steps = (terms, count, filters * terms)
    return launch(AddPartials(gradient.size, len(places), table(memory, places), *steps, partials, gradient))


def parts(rows: int, channels: int, at_once: int = _ROWS_AT_ONCE) -> int:
    """A kernel that sums has as many blocks as run at once, so that there is little left to add up."""
    (across, down), _ = _over_rows(ceil_div(rows, at_once), channels, 1 if channels % 4 else 4)
    return min(down, ceil_div(_HEAVY_BLOCKS_FOR_EACH_PROCESSOR * current_card().processors, across))


def _width(job: Any) -> int:
    """Up to 16 bytes move at once, where all is aligned for that."""
    arrays = [array for array in _arrays(job) if array.dtype in (np.float32, NARROW)]
    counts = [getattr(job, "channels", 8), *(pixel_step(array) for array in arrays if not array.flags.c_contiguous)]
    counts += [job.outputs] if isinstance(job, Convolve) else []
    counts += (
        [job.dy_step, round_up(job.outputs, 4)] if isinstance(job, Correlate) and job.constants.numbers.narrow else []
    )
    counts += [job.x_step, job.y_step] if isinstance(job, jobs.Copy) else []
    is_light = not isinstance(job, Depthwise | DepthwiseFilterGradient)  # in registers for each lane
    for width in (8, 4) if is_light and any(array.dtype == NARROW for array in arrays) else (4,):
        aligned = all(address(array) % min(16, width * array.itemsize) == 0 for array in arrays)
        if aligned and math.gcd(*counts) % width == 0:
            return width
    return 1


def _shared_bytes(job: Any) -> int:
    if not isinstance(job, Convolve | Correlate):
        return 0
    return min(job.share, job.constants.stages) * job.constants.stage_bytes


def _geometry(job: Any, width: int) -> tuple[Shape, Shape]:
    """The grid and the block."""
    if isinstance(job, jobs.Draw):
        return (1, 1), (1, 1)
    if isinstance(job, jobs.Transpose):
        tiles = ceil_div(job.rows * job.columns, _TRANSPOSED_TILE) * job.images
        return (min(tiles, 4 * _resident_blocks()), 1), (_THREADS, 1)
    if isinstance(job, Convolve | Correlate):
        rows = job.walk.rows if isinstance(job, Convolve) else job.terms
        return (job.constants.tiles(rows, job.outputs), job.groups, job.parts), (2 * job.constants.rows,)
    if isinstance(job, PackFilters):
        span = job.constants.numbers.step // 2
        return (job.steps, ceil_div(job.filters.outputs, span), job.filters.groups), (span * span // 4,)
    if isinstance(job, FitFilters):
        return (job.filters.outputs, job.filters.groups), (1, min(round_up(job.terms // 4 + 1, 32), _THREADS))
    if isinstance(job, Widen):
        return (ceil_div(job.pixels * ceil_div(job.depth, 4), 4 * _THREADS),), (_THREADS,)
    if isinstance(job, jobs.Pooling) and job.average and job.down.outputs == job.across.outputs == 1:
        lanes = (
            8 if job.rows * job.channels >= 8 * width * current_card().processors else 2
        )  # Few images need more blocks.
        return (ceil_div(job.channels, lanes * width), min(job.rows, MOST_BLOCKS_DOWN)), (lanes, _THREADS // lanes)
    if isinstance(job, AddPartials):
        sharing = min(1 << (ceil_div(job.parts, 8) - 1).bit_length(), 32)  # threads for each weight
        return (ceil_div(job.size, _THREADS // sharing),), (_THREADS // sharing, sharing)
    if isinstance(job, jobs.Coefficients | jobs.ChannelGradients):
        return (ceil_div(job.channels, _TOTALS_BLOCK[0]), 1), _TOTALS_BLOCK
    if isinstance(job, jobs.Softmax | jobs.SoftmaxGradient):
        sharing = min(1 << (ceil_div(job.channels, 2) - 1).bit_length(), _THREADS)  # threads for each row
        return (ceil_div(job.rows, _THREADS // sharing), 1), (sharing, _THREADS // sharing)
    if isinstance(job, jobs.PoolingGradient):
        down, across, side = job.pooling.down, job.pooling.across, pooling_constants(job)["PATCH"]
        patches = math.prod(ceil_div(axis.size + axis.pad, side) for axis in (down, across))
        return _over_rows(job.rows // (down.size * across.size) * patches, job.channels, width)
    at_once = _ROWS_AT_ONCE if isinstance(job, jobs.Finish | jobs.InputGradient | jobs.GateGradient) else 1
    grid, block = _over_rows(ceil_div(job.rows, at_once), job.channels, width)
    summed_parts = getattr(getattr(job, "sums", job), "parts", 0)  # Each row of blocks leaves one.
    return (grid[0], summed_parts or grid[1]), block


def _over_rows(rows: int, channels: int, width: int) -> tuple[Shape, Shape]:
    """Threads keep to their channels and stride over the rows, so neighbours touch neighbouring memory."""
    lanes = channels // width
    across = ceil_div(lanes, min(256 // width, 64))
    block_width = lanes if across == 1 else ceil_div(lanes, 8 * across) * 8
    height = _THREADS // block_width
    return (across, min(ceil_div(rows, height), MOST_BLOCKS_DOWN)), (block_width, height)


def _resident_blocks() -> int:
    return _BLOCKS_FOR_EACH_PROCESSOR * current_card().processors


@functools.cache
def _module(file: str, architecture: str, **constants: Constant) -> Module:
    report_progress(f"Compiling {file}")
    return Module(machine_code(translation_unit(file, **constants), architecture))

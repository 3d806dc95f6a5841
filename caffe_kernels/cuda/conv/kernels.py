"""Registers the kernel of each job in conv/jobs.py. runtime/kernel.py explains the arguments."""

import functools
import math
from typing import Any

from caffe_core import Array
from caffe_kernels.backend import Launch, Memory, table
from caffe_kernels.cuda.conv import jobs
from caffe_kernels.cuda.runtime.codegen import constexprs
from caffe_kernels.cuda.runtime.driver import Grid
from caffe_kernels.cuda.runtime.grids import THREADS, reducing_over_y
from caffe_kernels.cuda.runtime.kernel import launch, register
from caffe_kernels.sizes import ceil_div, round_up


@functools.cache
def mma_constants(tiling: jobs.Tiling) -> str:
    """The tiling's constants, and macros for wgmma, whose operand list has a register for each accumulator."""
    count, kind = tiling.tile_n // 2, "f16" if tiling.format.fp16 else "bf16"
    accumulators = ",".join(f"%{index}" for index in range(count))
    a, b, c, d, e = (f"%{count + index}" for index in range(5))
    wgmma = f'"wgmma.mma_async.sync.aligned.m64n{tiling.tile_n}k16" MMA_TYPES " {{{accumulators}}}'
    operands = ",".join(f'"+f"(sums[{i // 4}][{i // 2 % 2}][{i % 2}])' for i in range(count))
    return f"""{constexprs(tiling, STAGE_BYTES=tiling.stage_bytes)}
#define MMA_TYPES ".f32.{kind}.{kind}"
#define WGMMA_A_IN_REGISTERS {wgmma}, {{{a},{b},{c},{d}}}, {e}, 1, 1, 1, 0;"
#define WGMMA_A_IN_SHARED {wgmma}, {a}, {b}, 1, 1, 1, {c}, {c};"
#define ACCUMULATOR_OPERANDS {operands}"""


def add_partials(memory: Memory, partials: Array, order: Array, gradient: Array) -> Launch:
    """`partials` is a view as (parts, filters, weights). `order` gives each weight's index along its last axis."""
    part_step, filter_step, weight_step = (stride // partials.itemsize for stride in partials.strides)
    offsets, parts = table(memory, order * weight_step), len(partials)
    job = jobs.AddPartials(gradient.size, len(order), offsets, filter_step, parts, part_step, partials, gradient)
    return launch(job)


def _gemm_grid(job: Any, width: int) -> Grid:
    tiling, rows = job.tiling, job.im2col.rows if isinstance(job, jobs.Convolve) else job.rows
    shared_bytes = min(job.k_tiles_per_split, tiling.stages) * tiling.stage_bytes
    return Grid((tiling.tiles(rows, job.outputs), job.groups, job.split_k), (128 * tiling.warpgroups,), shared_bytes)


def _packing_grid(job: jobs.PackFilters, width: int) -> Grid:
    tile_k, columns = job.tiling.format.tile_k, job.tiling.format.interleave
    blocks = (job.k_size // tile_k, ceil_div(job.filters.outputs, columns), job.filters.groups)
    return Grid(blocks, (columns * tile_k // 8,))


def _input_scales_grid(job: jobs.PackFilters, width: int) -> Grid:
    return reducing_over_y(job.k_size, 32, job.filters.groups)


def _group_grid(job: jobs.PackFilters, width: int) -> Grid:
    return Grid((job.filters.groups,), (1, THREADS))


def _filter_grid(job: jobs.PackFilters, width: int) -> Grid:
    return Grid((job.filters.outputs, job.filters.groups), (1, min(round_up(job.k_size // 4 + 1, 32), THREADS)))


def _padding_grid(job: jobs.PadChannels, width: int) -> Grid:
    return Grid((ceil_div(job.pixels * ceil_div(job.depth, 4), 4 * THREADS),), (THREADS,))


def _partials_grid(job: jobs.AddPartials, width: int) -> Grid:
    return reducing_over_y(job.size, min(1 << (ceil_div(job.parts, 8) - 1).bit_length(), 32))


def _dy_width(job: jobs.WeightGradient) -> int:
    return math.gcd(job.dy_step, round_up(job.outputs, 4))


_register_gemm = functools.partial(register, grid=_gemm_grid, constants=lambda job: mma_constants(job.tiling))
_register_gemm(jobs.Convolve, "convolve.cu", "y partials arrivals", width_divides=lambda job: job.outputs)
_register_gemm(jobs.WeightGradient, "weight_gradient.cu", "partials bias_sums", width_divides=_dy_width)
_register_gemm(jobs.WeightGradientBf16, "weight_gradient_bf16.cu", "partials bias_sums", width_divides=_dy_width)
_register_gemm(jobs.ComputeInputScales, "pack_filters.cu", "input_scales", grid=_input_scales_grid)
_register_gemm(jobs.EnableInputScales, "pack_filters.cu", "input_scales", grid=_group_grid)
_register_gemm(jobs.ComputeFilterScales, "pack_filters.cu", "descales", grid=_filter_grid)
_register_gemm(jobs.PackFilters, "pack_filters.cu", "packed", grid=_packing_grid)
register(jobs.PadChannels, "helpers.cu", "y", grid=_padding_grid)
register(jobs.AddPartials, "helpers.cu", "gradient", grid=_partials_grid)

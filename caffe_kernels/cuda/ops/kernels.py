"""Registers the kernel of each job in caffe_kernels/jobs.py. runtime/kernel.py explains the arguments."""

import functools
import math
from typing import Any

from caffe_kernels import jobs
from caffe_kernels.cuda.runtime import grids
from caffe_kernels.cuda.runtime.codegen import constexprs
from caffe_kernels.cuda.runtime.driver import MAX_GRID_YZ, Grid, current_gpu_properties
from caffe_kernels.cuda.runtime.kernel import register
from caffe_kernels.sizes import ceil_div


def _transpose_grid(job: jobs.Transpose, width: int) -> Grid:
    tiles = ceil_div(job.rows * job.columns, 32 * 32) * job.images
    return Grid((min(tiles, 32 * current_gpu_properties().sm_count),), (grids.THREADS,))


def _channels_grid(job: Any, width: int) -> Grid:
    parts = job.sums.parts if hasattr(job, "sums") else 0
    return grids.over_rows(ceil_div(job.rows, grids.ROWS_IN_FLIGHT), job.channels, width, parts)


def _sums_grid(job: Any, width: int) -> Grid:
    return grids.reducing_over_y(job.channels, 64)


def _row_grid(job: Any, width: int) -> Grid:
    return grids.along_rows(job.rows, job.channels)


def _formula_grid(job: jobs.Evaluate, width: int) -> Grid:
    return grids.along_rows(job.rows * ceil_div(job.channels, job.piece), job.piece // width)


def _window_sum_grid(job: Any, width: int) -> Grid:
    """Many threads reduce each vector of each row. With little work there are more of them, and so more blocks."""
    vectors = job.channels // width
    threads_each = 128 if job.rows * vectors < 8 * current_gpu_properties().sm_count else 32
    return grids.reducing_over_y(vectors, threads_each, min(job.rows, MAX_GRID_YZ))


def _pooling_constants(job: jobs.Pooling | jobs.PoolingGradient) -> dict[str, int]:
    pooling, masks = (job, False) if isinstance(job, jobs.Pooling) else (job.pooling, job.masks_bottom_diff)
    down, across = pooling.down, pooling.across
    area = down.kernel * across.kernel
    is_small = down.kernel == across.kernel <= 3 and down.stride == across.stride <= 3
    return {
        "WINDOW": down.kernel if is_small else 0,  # A small square window is unrolled for its side and its stride.
        "STRIDE": down.stride if is_small else 1,
        "PATCH": max(down.stride, 2) if is_small else 1,  # the side of the square of dx that a thread writes
        "AVERAGE": pooling.average,
        "COOPERATIVE": area > 25 and pooling.rows * pooling.channels < 1 << 20,  # few large windows: threads share each
        "BYTE_INDICES": area <= jobs.MAX_AREA_FOR_BYTES and not pooling.gives_indices,
        "PLANE_INDICES": pooling.gives_indices,
        "MASK_BY_OUTPUT": masks and pooling.x is None,  # The gradient applies a ReLU's derivative, judged by y.
    }


def _pooling_grid(job: jobs.Pooling, width: int) -> Grid:
    return (_window_sum_grid if _pooling_constants(job)["COOPERATIVE"] else grids.elementwise)(job, width)


def _pooling_gradient_grid(job: jobs.PoolingGradient, width: int) -> Grid:
    down, across, side = job.pooling.down, job.pooling.across, _pooling_constants(job)["PATCH"]
    patches = math.prod(ceil_div(axis.size + axis.pad, side) for axis in (down, across))
    return grids.over_rows(job.rows // (down.size * across.size) * patches, job.channels, width)


register(jobs.Transpose, "movement.cu", "y", grid=_transpose_grid)
register(jobs.Copy, "movement.cu", "y", width_divides=lambda job: math.gcd(job.channels, job.x_step, job.y_step))
register(jobs.Sum, "movement.cu", "y")
register(jobs.ApplyEpilogue, "channels.cu", "y", grid=_channels_grid)
register(jobs.Moments, "channels.cu", "sums", grid=_channels_grid)
register(jobs.Coefficients, "channels.cu", "statistics epilogue inv_std", grid=_sums_grid)
register(jobs.ActivationGradient, "channels.cu", "activation_diff sums", grid=_channels_grid)
register(jobs.ChannelGradients, "channels.cu", "gamma_diff beta_diff mean_gradient variance_gradient", grid=_sums_grid)
register(jobs.InputGradient, "channels.cu", "dx", grid=_channels_grid)
_register_pooling = functools.partial(register, constants=lambda job: constexprs(**_pooling_constants(job)))
_register_pooling(jobs.Pooling, "pooling.cu", "y argmax", grid=_pooling_grid)
_register_pooling(jobs.PoolingGradient, "pooling.cu", "dx", grid=_pooling_gradient_grid)
register(jobs.Scatter, "scatter.cu", "y bad_index")
register(jobs.RoiPool, "roi_pooling.cu", "y argmax bad_index")
register(jobs.RoiPoolGradient, "roi_pooling.cu", "dx")
register(jobs.TopK, "indexing.cu", "indices values", grid=_row_grid)
register(jobs.Gather, "indexing.cu", "y bad_index")
register(jobs.ScatterAdd, "indexing.cu", "table")
register(jobs.Lrn, "lrn.cu", "y", constants=lambda job: constexprs(RADIUS=job.radius))
register(jobs.LrnGradient, "lrn.cu", "dx", constants=lambda job: constexprs(RADIUS=job.lrn.radius))
register(jobs.Softmax, "softmax.cu", "y", grid=_row_grid)
register(jobs.SoftmaxGradient, "softmax.cu", "dx", grid=_row_grid)
register(jobs.PartialLosses, "cross_entropy.cu", "partials", grid=grids.reduction)
register(jobs.TotalLoss, "cross_entropy.cu", "divisor bad_index loss", grid=grids.reduction)
register(jobs.LossGradient, "cross_entropy.cu", "dx")
register(jobs.Evaluate, "formula.cu", "y", grid=_formula_grid)
register(jobs.Excitation, "excitation.cu", "y")
register(jobs.FactorGradient, "excitation.cu", "gradient", grid=_window_sum_grid)
register(jobs.Resample, "resample.cu", "y")
register(jobs.LstmCell, "lstm.cu", "gates c h")
register(jobs.LstmCellGradient, "lstm.cu", "dc d_gates d_recurrent_term")
register(jobs.AdvanceCounter, "dropout.cu", "counter", grid=lambda job, width: Grid((1,), (1,)))
register(jobs.Dropout, "dropout.cu", "y")

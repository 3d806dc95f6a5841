"""Launching a job's kernel: its vector width, its grid, and its compiled code."""

import functools
from typing import Any

import numpy as np

from caffe_core import cuda
from caffe_core.progress import report_progress
from caffe_core.synced_memory import address
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.cuda.jobs import AddPartials
from caffe_kernels.cuda.sources import SOURCES, constants_of, translation_unit
from caffe_kernels.sizes import ceil_div

Dimensions = tuple[int, int]

_THREADS = 256  # in a block; THREADS in common.cuh
_BLOCKS_FOR_EACH_PROCESSOR = 8  # as many as can be resident
_TOTALS_BLOCK = (4, _THREADS // 4)  # channels, and the threads that share each one's partial sums
_TRANSPOSED_TILE = 1024  # elements; TILE in movement.cu


def launch(job: Any) -> Launch:
    source, width = SOURCES[type(job)], _width(job)
    kernel = _module(source.file, WIDTH=width, **constants_of(job)).get_function(source.function)
    encoded = jobs.encode(job)
    by_value = np.frombuffer(bytearray(encoded), [("bytes", np.uint8, len(encoded))])
    grid, block = _geometry(job, width)

    def run(arrays_in_use: jobs.Job = job) -> None:
        kernel(grid, block, (by_value,))

    return run


def parts(rows: int, channels: int) -> int:
    (across, _), (_, height) = _over_rows(rows, channels, 1 if channels % 4 else 4)
    return min(ceil_div(rows, 4 * height), ceil_div(_resident_blocks(), across))


def _width(job: Any) -> int:
    steps = (job.x_step, job.y_step) if isinstance(job, jobs.Copy) else ()
    counts = (getattr(job, "channels", 4), *steps)
    pointers = [address(value) for kind, value in jobs.leaves(job) if kind is jobs.Floats and value is not None]
    return 1 if any(count % 4 for count in counts) or any(pointer % 16 for pointer in pointers) else 4


def _geometry(job: Any, width: int) -> tuple[Dimensions, Dimensions]:
    """The grid and the block."""
    if isinstance(job, jobs.Draw):
        return (1, 1), (1, 1)
    if isinstance(job, jobs.Transpose):
        tiles = ceil_div(job.rows * job.columns, _TRANSPOSED_TILE) * job.images
        return (min(tiles, 4 * _resident_blocks()), 1), (_THREADS, 1)
    if isinstance(job, jobs.Coefficients | jobs.ChannelGradients | AddPartials):
        return (ceil_div(job.channels, _TOTALS_BLOCK[0]), 1), _TOTALS_BLOCK
    if isinstance(job, jobs.Softmax | jobs.SoftmaxGradient):
        sharing = min(1 << (ceil_div(job.channels, 2) - 1).bit_length(), _THREADS)  # threads for each row
        return (ceil_div(job.rows, _THREADS // sharing), 1), (sharing, _THREADS // sharing)
    (across, down), block = _over_rows(job.rows, job.channels, width)
    summed_parts = getattr(getattr(job, "sums", job), "parts", 0)  # Each row of blocks leaves one.
    return (across, summed_parts or down), block


def _over_rows(rows: int, channels: int, width: int) -> tuple[Dimensions, Dimensions]:
    """Threads keep to their channels and stride over the rows, so neighbours touch neighbouring memory."""
    lanes = channels // width
    across = ceil_div(lanes, 64)
    block_width = lanes if across == 1 else ceil_div(lanes, 8 * across) * 8
    height = _THREADS // block_width
    return (across, min(ceil_div(rows, height), ceil_div(4 * _resident_blocks(), across))), (block_width, height)


def _resident_blocks() -> int:
    return _BLOCKS_FOR_EACH_PROCESSOR * _processors(cuda.cupy().cuda.Device().id)


@functools.cache
def _processors(gpu: int) -> int:
    return cuda.cupy().cuda.Device(gpu).attributes["MultiProcessorCount"]


@functools.cache
def _module(file: str, **constants: int) -> Any:
    """CuPy keeps the compiled code on disk."""
    report_progress(f"Compiling {file}")
    return cuda.cupy().RawModule(code=translation_unit(file, **constants), options=("--std=c++17",))

"""What a plan needs between its steps: copies, changes of layout, and sums of gradients."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from caffe_core import Array, Blob, Shape
from caffe_core.precision import BFLOAT16
from caffe_kernels import jobs
from caffe_kernels.backend import Backend, Context, Launch, table
from caffe_kernels.binders.base import Layout, as_any_rows, as_rows, is_same
from caffe_kernels.jobs import Epilogue
from caffe_kernels.sizes import pixel_step


def copy(backend: Backend, x: Array, y: Array) -> Launch:
    rows, length = as_any_rows(x)
    return backend.launch(jobs.Copy(rows, length, x, length, y, length))


def zero(context: Context, y: Array) -> Launch:
    rows, length = as_any_rows(y)
    return context.backend.launch(jobs.Copy(rows, length, context.memory.keep(length), 0, y, length))


def restore(context: Context, numbers: ArrayLike, y: Array) -> Launch:
    """Write numbers that the host knows beforehand."""
    return copy(context.backend, table(context.memory, numbers, np.float32)[: y.size], y)


def clear_bad_index(context: Context, blob: Blob, limit: int) -> tuple[Array, Launch]:
    """Where a kernel notes an index that is not below `limit`, and the launch that clears the last pass's."""
    bad_index = blob.view("data", context.device)
    return bad_index, restore(context, [0, 0, limit], bad_index)


def convert(backend: Backend, shape: Shape, x: Array, y: Array, layout: Layout) -> Launch:
    """Write to y, in `layout`, a blob of this shape that x holds in the other one."""
    channels, area = shape[1], math.prod(shape[2:])
    rows, columns = (channels, area) if layout is Layout.CHANNELS_LAST else (area, channels)
    return backend.launch(jobs.Transpose(shape[0], rows, columns, x, y))


def add(backend: Backend, terms: Sequence[Array], total: Array) -> list[Launch]:
    """Write the sum of two or more terms."""
    groups = [terms[:4], *([total, *terms[start : start + 3]] for start in range(4, len(terms), 3))]
    return [backend.launch(jobs.Sum(*as_any_rows(total), total, *group)) for group in groups]


def separate_epilogue(context: Context, y: Array, epilogue: Epilogue) -> tuple[Array, list[Launch]]:
    """For a product without an epilogue: the dense float32 array that it must write, and the launches after it."""
    in_place = epilogue.addend is not None and is_same(epilogue.addend, y)
    product = y if y.flags.c_contiguous and y.dtype != BFLOAT16 and not in_place else context.memory.scratch(*y.shape)
    if product is y and epilogue.is_identity:
        return y, []
    return product, [context.backend.launch(jobs.ApplyEpilogue(*as_rows(y), product, epilogue, y, pixel_step(y)))]

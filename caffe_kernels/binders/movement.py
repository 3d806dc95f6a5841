"""Launches that binders and the planner have in common: copies, changes of layout and sums."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from caffe_core import Array, Blob, Shape
from caffe_core.precision import FLOAT32
from caffe_core.synced_memory import address
from caffe_kernels import jobs
from caffe_kernels.backend import Backend, Context, Launch, table
from caffe_kernels.binders.base import Layout, as_elementwise_rows, as_rows
from caffe_kernels.jobs import Epilogue
from caffe_kernels.sizes import pixel_step


def copy(backend: Backend, x: Array, y: Array) -> Launch:
    rows, length = as_elementwise_rows(x)
    return backend.launch(jobs.Copy(rows, length, x, length, y, length))


def zero(context: Context, y: Array) -> Launch:
    rows, length = as_elementwise_rows(y)
    return context.backend.launch(jobs.Copy(rows, length, context.memory.keep(length), 0, y, length))


def fill(context: Context, constants: ArrayLike, y: Array) -> Launch:
    return copy(context.backend, table(context.memory, constants, np.float32)[: y.size], y)


def clear_bad_index(context: Context, blob: Blob, limit: int) -> tuple[Array, Launch]:
    """The array in which a kernel reports an index that is not below `limit`, and the launch that resets it."""
    bad_index = blob.view("data", context.device)
    return bad_index, fill(context, [0, 0, limit], bad_index)


def change_layout(backend: Backend, shape: Shape, x: Array, y: Array, layout: Layout) -> Launch:
    """Write to y, in `layout`, a blob of this NCHW shape that x holds in the other layout."""
    channels, area = shape[1], math.prod(shape[2:])
    rows, columns = (channels, area) if layout is Layout.CHANNELS_LAST else (area, channels)
    return backend.launch(jobs.Transpose(shape[0], rows, columns, x, y))


def add(backend: Backend, terms: Sequence[Array], total: Array) -> list[Launch]:
    """Write the sum of two or more terms. One job adds four at most."""
    groups = [terms[:4], *([total, *terms[start : start + 3]] for start in range(4, len(terms), 3))]
    return [backend.launch(jobs.Sum(*as_elementwise_rows(total), total, *group)) for group in groups]


def separate_epilogue(context: Context, y: Array, epilogue: Epilogue) -> tuple[Array, list[Launch]]:
    """For a kernel that can only write a dense float32 array: that array, and the launches that then give y."""
    holds_addend = epilogue.addend is not None and address(epilogue.addend) == address(y)
    raw = y if y.flags.c_contiguous and y.dtype == FLOAT32 and not holds_addend else context.memory.scratch(*y.shape)
    if raw is y and epilogue.is_identity:
        return y, []
    return raw, [context.backend.launch(jobs.ApplyEpilogue(*as_rows(y), raw, epilogue, y, pixel_step(y)))]

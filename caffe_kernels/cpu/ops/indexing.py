"""Kernels that produce or follow indices: ArgMax's top k, and Embed's gather and its gradient."""

import math

from caffe_kernels.cpu.jit.language import inline, load, store
from caffe_kernels.cpu.jit.memory import copy_floats, safe_index
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, parts, task_range
from caffe_kernels.jobs import Floats, Gather, ScatterAdd, TopK


@inline
def ranks_above(value: float, earlier: float) -> bool:
    return value >= earlier or value != value  # Later values win a tie, and a NaN wins always.


@kernel(scratch=lambda job: 2 * job.top_k)
def top_k(job: TopK, task: int, tasks: int, scratch: Floats) -> None:
    values, indices = scratch, scratch + job.top_k
    for row in task_range(job.rows, task, tasks):
        for rank in range(job.top_k):
            values[rank] = -math.inf
        worst = values[0]
        for index in range(job.channels):
            value = job.x[row * job.channels + index]
            if ranks_above(value, worst):
                rank = job.top_k - 1
                while rank and ranks_above(value, values[rank - 1]):
                    values[rank], indices[rank] = values[rank - 1], indices[rank - 1]
                    rank -= 1
                values[rank], indices[rank] = value, index
                worst = values[job.top_k - 1]
        if job.indices:
            copy_floats(indices, job.indices + row * job.step, job.top_k)
        if job.values:
            copy_floats(values, job.values + row * job.step, job.top_k)


@kernel()
def gather(job: Gather, task: int, tasks: int, scratch: Floats) -> None:
    for row in task_range(job.rows, task, tasks):
        index = job.indices[row]
        if not -1 < index < job.limit:
            job.bad_index[1] = index
        copy_floats(job.table + safe_index(index, job.limit) * job.channels, job.y + row * job.channels, job.channels)


@kernel(tasks=lambda job: min(parts(job.rows, job.channels), 16))
def scatter_add(job: ScatterAdd, task: int, tasks: int, scratch: Floats) -> None:
    """An index may occur several times, so each row of the table is written by only one task."""
    for row in range(job.rows):
        index = safe_index(job.indices[row], job.limit)
        if index % tasks == task:
            target, terms = job.table + index * job.channels, job.terms + row * job.channels
            for at in range(0, job.channels, LANES):
                count = job.channels - at
                store(target + at, count, load(target + at, count) + load(terms + at, count))

"""Kernels that give indices or follow them: the best of each row, and the rows of a table."""

import math

from caffe_kernels.cpu.jit.language import inline, inside, share, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.ops.movement import copy_floats
from caffe_kernels.cpu.runtime.kernel import kernel, parts
from caffe_kernels.jobs import Floats, Gather, ScatterAdd, TopK


@inline
def beats(value: float, earlier: float) -> bool:
    return value >= earlier or value != value


@kernel(scratch=lambda job: 2 * job.top_k)
def rank_rows(job: TopK, task: int, tasks: int, scratch: Floats) -> None:
    values, indices = scratch, scratch + job.top_k
    for row in share(job.rows, task, tasks):
        for place in range(job.top_k):
            values[place] = -math.inf
        worst = values[0]
        for index in range(job.channels):
            value = job.x[row * job.channels + index]
            if beats(value, worst):
                place = job.top_k - 1
                while place and beats(value, values[place - 1]):
                    values[place], indices[place] = values[place - 1], indices[place - 1]
                    place -= 1
                values[place], indices[place] = value, index
                worst = values[job.top_k - 1]
        if job.indices:
            copy_floats(indices, job.indices + row * job.step, job.top_k)
        if job.values:
            copy_floats(values, job.values + row * job.step, job.top_k)


@kernel()
def take_rows(job: Gather, task: int, tasks: int, scratch: Floats) -> None:
    for row in share(job.rows, task, tasks):
        index = job.indices[row]
        if not -1 < index < job.limit:
            job.bad_index[1] = index
        copy_floats(job.table + inside(index, job.limit) * job.channels, job.y + row * job.channels, job.channels)


@kernel(tasks=lambda job: min(parts(job.rows, job.channels), 16))
def add_to_rows(job: ScatterAdd, task: int, tasks: int, scratch: Floats) -> None:
    """A row may be named several times, so each task has some of the table's to itself."""
    for row in range(job.rows):
        index = inside(job.indices[row], job.limit)
        if index % tasks == task:
            total, terms = job.table + index * job.channels, job.terms + row * job.channels
            for at in range(0, job.channels, LANES):
                count = job.channels - at
                store(total + at, count, get(total + at, count) + get(terms + at, count))

"""Microbenchmarks of the processor's peak arithmetic rate and memory bandwidth."""

from typing import NamedTuple

from caffe_kernels.cpu.jit.language import TWO_REGISTERS, Constexpr, fma, load, reduce_add, splat
from caffe_kernels.cpu.jit.target import LANES, REGISTERS
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.jobs import Floats

CHAINS = Constexpr(REGISTERS * 3 // 4 * LANES)  # enough independent accumulators to hide an FMA's latency


class Spin(NamedTuple):
    """Each task does x = x·factor + 1, `rounds` times, on CHAINS floats, and leaves their sum in `totals`."""

    tasks: int
    rounds: int
    factor: float
    x: Floats
    totals: Floats


class Stream(NamedTuple):
    """Each task sums its range of the columns over the four rows of x, and leaves the sum in `totals`."""

    columns: int
    x: Floats
    totals: Floats


@kernel(tasks=lambda job: job.tasks)
def spin(job: Spin, task: int, tasks: int, scratch: Floats) -> None:
    values = load(job.x, int(CHAINS), CHAINS)
    for _ in range(job.rounds):
        values = fma(values, job.factor, 1)
    job.totals[task] = reduce_add(values)


@kernel(tasks=lambda job: max_tasks())
def stream(job: Stream, task: int, tasks: int, scratch: Floats) -> None:
    columns, sums = task_range(job.columns, task, tasks), splat(0, TWO_REGISTERS)
    for at in range(columns.start, columns.stop, int(TWO_REGISTERS)):
        # Four streams hide more of the memory's latency than one.
        x, count = job.x + at, columns.stop - at
        upper = load(x, count, TWO_REGISTERS) + load(x + job.columns, count, TWO_REGISTERS)
        lower = load(x + 2 * job.columns, count, TWO_REGISTERS) + load(x + 3 * job.columns, count, TWO_REGISTERS)
        sums += upper + lower
    job.totals[task] = reduce_add(sums)

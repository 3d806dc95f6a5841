"""Kernels that do nothing but multiply, or nothing but read, to find how fast the processor can."""

from typing import NamedTuple

from caffe_kernels.cpu.jit.language import TWO_REGISTERS, Width, fma, lanes, load, share, splat, total
from caffe_kernels.cpu.jit.target import LANES, REGISTERS
from caffe_kernels.cpu.runtime.kernel import busy_tasks, kernel
from caffe_kernels.jobs import Floats

CHAINS = Width(REGISTERS * 3 // 4 * LANES)  # enough independent sums to hide each one's latency


class Spin(NamedTuple):
    """Each task does x = x·factor + 1, `rounds` times, on CHAINS floats, and leaves their sum in `totals`."""

    tasks: int
    rounds: int
    factor: float
    x: Floats
    totals: Floats


class Stream(NamedTuple):
    """Sums the four rows of x, a share of the columns for each of the `totals`."""

    columns: int
    x: Floats
    totals: Floats


@kernel(tasks=lambda job: job.tasks)
def spin(job: Spin, task: int, tasks: int, scratch: Floats) -> None:
    values = load(job.x, lanes(CHAINS), CHAINS)
    for _ in range(job.rounds):
        values = fma(values, job.factor, 1)
    job.totals[task] = total(values)


@kernel(tasks=lambda job: busy_tasks())
def stream(job: Stream, task: int, tasks: int, scratch: Floats) -> None:
    own, sums = share(job.columns, task, tasks), splat(0, TWO_REGISTERS)
    for at in range(own.start, own.stop, lanes(TWO_REGISTERS)):
        # Four streams hide more of the memory's latency than one.
        x, count = job.x + at, own.stop - at
        near = load(x, count, TWO_REGISTERS) + load(x + job.columns, count, TWO_REGISTERS)
        far = load(x + 2 * job.columns, count, TWO_REGISTERS) + load(x + 3 * job.columns, count, TWO_REGISTERS)
        sums += near + far
    job.totals[task] = total(sums)

"""Dropout kernels."""

from caffe_core.random import random_bits
from caffe_kernels.cpu.jit.language import inline
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import AdvanceCounter, Dropout, Floats

inline(random_bits)


@kernel(tasks=lambda job: 1)
def advance_counter(job: AdvanceCounter, task: int, tasks: int, scratch: Floats) -> None:
    job.counter[1] += 1


@kernel()
def dropout(job: Dropout, task: int, tasks: int, scratch: Floats) -> None:
    seed, draws = job.counter[0], job.counter[1]
    for row in task_range(job.rows, task, tasks):
        image, pixel = divmod(row, job.area)
        x, y = job.x + row * job.channels, job.y + row * job.channels
        first = image * job.channels * job.area + pixel  # The random bits depend on the index in NCHW order.
        for channel in range(job.channels):
            kept = random_bits(seed, draws, first + channel * job.area) >= job.threshold
            y[channel] = x[channel] * (job.scale * kept)

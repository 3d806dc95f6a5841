"""Squeeze-and-excitation: scaling the channels by factors that differ from image to image."""

from caffe_kernels.cpu.jit.language import fma, load, splat, store
from caffe_kernels.cpu.jit.memory import zero_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.jobs import Excitation, FactorGradient, Floats

_BLOCK = 32  # pixels that are summed in a register


@kernel()
def excitation(job: Excitation, task: int, tasks: int, scratch: Floats) -> None:
    for row in task_range(job.rows, task, tasks):
        factors = job.factors + row // job.area * job.channels
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            y = load(job.x + at, count) * load(factors + channel, count)
            store(job.y + at, count, y + load(job.addend + at, count) if job.addend else y)


@kernel(tasks=lambda job: min(job.rows, max_tasks()))
def factor_gradient(job: FactorGradient, task: int, tasks: int, scratch: Floats) -> None:
    for image in task_range(job.rows, task, tasks):
        gradient = job.gradient + image * job.channels
        zero_floats(gradient, job.channels)
        for first in range(0, job.area, _BLOCK):
            for channel in range(0, job.channels, LANES):
                total, count = splat(0), job.channels - channel
                for pixel in range(first, min(first + _BLOCK, job.area)):
                    at = (image * job.area + pixel) * job.channels + channel
                    total = fma(load(job.x + at, count), load(job.dy + at, count), total)
                store(gradient + channel, count, load(gradient + channel, count) + total)

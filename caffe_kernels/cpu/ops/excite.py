"""Kernels for factors that differ from image to image."""

from caffe_kernels.cpu.jit.language import ONE_REGISTER, fma, share, splat, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.ops.movement import zero_floats
from caffe_kernels.cpu.runtime.kernel import busy_tasks, kernel
from caffe_kernels.jobs import Excitation, FactorGradient, Floats

_RUN = 32  # pixels that are summed in a register


@kernel()
def weigh(job: Excitation, task: int, tasks: int, scratch: Floats) -> None:
    for row in share(job.rows, task, tasks):
        factors = job.factors + row // job.area * job.channels
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            y = get(job.x + at, count) * get(factors + channel, count)
            store(job.y + at, count, y + get(job.addend + at, count) if job.addend else y)


@kernel(tasks=lambda job: min(job.rows, busy_tasks()))
def factor_gradient(job: FactorGradient, task: int, tasks: int, scratch: Floats) -> None:
    for image in share(job.rows, task, tasks):
        gradient = job.gradient + image * job.channels
        zero_floats(gradient, job.channels)
        for first in range(0, job.area, _RUN):
            for channel in range(0, job.channels, LANES):
                total, count = splat(0, ONE_REGISTER), job.channels - channel
                for pixel in range(first, min(first + _RUN, job.area)):
                    at = (image * job.area + pixel) * job.channels + channel
                    total = fma(get(job.x + at, count), get(job.dy + at, count), total)
                store(gradient + channel, count, get(gradient + channel, count) + total)

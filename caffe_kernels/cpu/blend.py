"""The kernel that resizes and crops."""

from caffe_kernels.cpu.kernel import kernel, parts
from caffe_kernels.cpu.language import TWO_REGISTERS, fma, lanes, load, share, splat, store
from caffe_kernels.jobs import Blend, Floats


@kernel(tasks=lambda job: min(parts(job.rows, job.channels), job.rows // job.across.outputs))
def blend(job: Blend, task: int, tasks: int, scratch: Floats) -> None:
    down, across, channels = job.down, job.across, job.channels
    for line in share(job.rows // across.outputs, task, tasks):
        image, i = divmod(line, down.outputs)
        for j in range(across.outputs):
            for channel in range(0, channels, lanes(TWO_REGISTERS)):
                total, count = splat(0, TWO_REGISTERS), channels - channel
                for r in range(down.starts[i], down.starts[i + 1]):
                    x = job.x + ((image * down.size + down.places[r]) * across.size * channels + channel)
                    for s in range(across.starts[j], across.starts[j + 1]):
                        pixel = load(x + across.places[s] * channels, count, TWO_REGISTERS)
                        total = fma(pixel, down.weights[r] * across.weights[s], total)
                store(job.y + ((line * across.outputs + j) * channels + channel), count, total)

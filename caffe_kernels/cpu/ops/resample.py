"""The kernel that resizes and crops images, as a weighted sum of pixels along both axes."""

from caffe_kernels.cpu.jit.language import TWO_REGISTERS, fma, load, splat, store
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Floats, Resample
from caffe_kernels.sizes import ceil_div


@kernel()
def resample(job: Resample, task: int, tasks: int, scratch: Floats) -> None:
    down, across, channels = job.down, job.across, job.channels
    rows = task_range(job.rows, task, tasks)
    for line in range(rows.start // across.outputs, ceil_div(rows.stop, across.outputs)):
        (image, i), first = divmod(line, down.outputs), line * across.outputs
        for j in range(max(rows.start - first, 0), min(rows.stop - first, across.outputs)):
            for channel in range(0, channels, int(TWO_REGISTERS)):
                total, count = splat(0, TWO_REGISTERS), channels - channel
                for r in range(down.starts[i], down.starts[i + 1]):
                    x = job.x + ((image * down.size + down.places[r]) * across.size * channels + channel)
                    for s in range(across.starts[j], across.starts[j + 1]):
                        pixel = load(x + across.places[s] * channels, count, TWO_REGISTERS)
                        total = fma(pixel, down.weights[r] * across.weights[s], total)
                store(job.y + ((first + j) * channels + channel), count, total)

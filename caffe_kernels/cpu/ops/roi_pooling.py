"""Kernels that pool the bins of regions."""

import math

import numpy as np

from caffe_kernels.cpu.jit.language import ONE_REGISTER, inline, inside, lanes, load, select, share, splat, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.pooling import WIDTH
from caffe_kernels.cpu.runtime.kernel import busy_tasks, kernel
from caffe_kernels.jobs import Floats, RoiAxis, RoiPool, RoiPoolGradient, Rois
from caffe_kernels.sizes import ceil_div


@inline
def rounded(value: float) -> np.float32:
    return np.float32(np.trunc(value + math.copysign(0.5, value)))


@inline
def held(edge: np.float32, size: int) -> int:
    return int(min(float(edge), size)) if edge > 0 else 0


@inline
def covered(regions: Rois, axis: RoiAxis, first: float, last: float, index: int) -> range:
    """The positions in a bin. Each step rounds to float32, as in the layers."""
    one, bins, scale, before = np.float32(1), np.float32(axis.bins), regions.scale, np.float32(index)
    if regions.averages:
        start = rounded(first) * scale
        size = np.maximum((rounded(last) + one) * scale - start, np.float32(0.1)) / bins
        low, high = np.floor(before * size + start), np.ceil((before + one) * size + start)
    else:
        start = rounded(first * scale)
        size = np.maximum(rounded(last * scale) - start + one, one) / bins
        low, high = start + np.floor(before * size), start + np.ceil((before + one) * size)
    return range(held(low, axis.size), held(high, axis.size))


@inline
def locate(regions: Rois, row: int, channels: int) -> tuple[int, int, range, range]:
    """A bin's offset at its image's first pixel, the distance between pixels, and its lines and columns."""
    down, across = regions.down, regions.across
    region, own = divmod(row, down.bins * across.bins)
    box = regions.boxes + 5 * region
    step, skipped = (channels * down.bins * across.bins, channels * own) if regions.averages else (channels, 0)
    image = inside(box[0], regions.images)
    heights = covered(regions, down, box[2], box[4], own // across.bins)
    widths = covered(regions, across, box[1], box[3], own % across.bins)
    return image * down.size * across.size * step + skipped, step, heights, widths


@kernel()
def pool_regions(job: RoiPool, task: int, tasks: int, scratch: Floats) -> None:
    regions = job.regions
    for row in share(job.rows, task, tasks):
        image = regions.boxes[row // (regions.down.bins * regions.across.bins) * 5]
        if not -1 < image < regions.images:
            job.bad_index[1] = image
        corner, step, heights, widths = locate(regions, row, job.channels)
        area = len(heights) * len(widths)
        for channel in range(0, job.channels, lanes(WIDTH)):
            count, result = job.channels - channel, splat(-math.inf if area and not regions.averages else 0.0, WIDTH)
            winner = splat(heights.start * regions.across.size + widths.start if area else -1, WIDTH)
            for h in heights:
                for pixel in range(h * regions.across.size + widths.start, h * regions.across.size + widths.stop):
                    value = load(job.x + (corner + pixel * step + channel), count, WIDTH)
                    if regions.averages:
                        result = result + value * (1 / area)
                    else:
                        wins = (value > result) | (value != value)
                        result, winner = select(wins, value, result), select(wins, pixel, winner)
            store(job.y + (row * job.channels + channel), count, result)
            if job.argmax:
                store(job.argmax + (row * job.channels + channel), count, winner)


@kernel(tasks=lambda job: min(ceil_div(job.channels, LANES), busy_tasks()))
def region_gradient(job: RoiPoolGradient, task: int, tasks: int, scratch: Floats) -> None:
    """Rois overlap, so each task has channels of its own."""
    runs, width = share(ceil_div(job.channels, LANES), task, tasks), job.regions.across.size
    first, end = runs.start * LANES, min(runs.stop * LANES, job.channels)
    for row in range(job.rows):
        corner, step, heights, widths = locate(job.regions, row, job.channels)
        dy, area = job.dy + row * job.channels, len(heights) * len(widths)
        for channel in range(first, end if area and job.argmax else 0):
            job.dx[corner + int(job.argmax[row * job.channels + channel]) * step + channel] += dy[channel]
        for channel in range(first, end if area and not job.argmax else 0, LANES):
            each = load(dy + channel, end - channel, ONE_REGISTER) * (1 / area)
            for h in heights:
                for w in widths:
                    dx = job.dx + (corner + (h * width + w) * step + channel)
                    store(dx, end - channel, load(dx, end - channel, ONE_REGISTER) + each)

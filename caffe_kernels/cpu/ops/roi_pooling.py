"""ROIPooling (maxima) and position-sensitive PSROIPooling (averages), and their gradients."""

import math

import numpy as np

from caffe_kernels.cpu.jit.language import inline, load, select, splat, store
from caffe_kernels.cpu.jit.memory import safe_index
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.pooling import WIDTH
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.jobs import Floats, RoiAxis, RoiPool, RoiPoolGradient, Rois
from caffe_kernels.sizes import ceil_div


@inline
def round_half_away(value: float) -> np.float32:
    return np.float32(np.trunc(value + math.copysign(0.5, value)))


@inline
def clamped(edge: np.float32, size: int) -> int:
    return int(min(float(edge), size)) if edge > 0 else 0


@inline
def positions_in(regions: Rois, axis: RoiAxis, first: float, last: float, index: int) -> range:
    """The positions in bin `index` of a region from `first` to `last`. Each step rounds to float32, as in Caffe."""
    one, bins, scale, position = np.float32(1), np.float32(axis.bins), regions.scale, np.float32(index)
    if regions.position_sensitive:
        start = round_half_away(first) * scale
        size = np.maximum((round_half_away(last) + one) * scale - start, np.float32(0.1)) / bins
        low, high = np.floor(position * size + start), np.ceil((position + one) * size + start)
    else:
        start = round_half_away(first * scale)
        size = np.maximum(round_half_away(last * scale) - start + one, one) / bins
        low, high = start + np.floor(position * size), start + np.ceil((position + one) * size)
    return range(clamped(low, axis.size), clamped(high, axis.size))


@inline
def locate_bin(regions: Rois, row: int, channels: int) -> tuple[int, int, range, range]:
    """The offset of a bin's channels in its image's first pixel, the step between pixels, and its rows and columns."""
    down, across = regions.down, regions.across
    region, bin_index = divmod(row, down.bins * across.bins)
    box = regions.boxes + 5 * region
    step, skipped = (
        (channels * down.bins * across.bins, channels * bin_index) if regions.position_sensitive else (channels, 0)
    )
    image = safe_index(box[0], regions.images)
    heights = positions_in(regions, down, box[2], box[4], bin_index // across.bins)
    widths = positions_in(regions, across, box[1], box[3], bin_index % across.bins)
    return image * down.size * across.size * step + skipped, step, heights, widths


@kernel()
def roi_pool(job: RoiPool, task: int, tasks: int, scratch: Floats) -> None:
    regions = job.rois
    for row in task_range(job.rows, task, tasks):
        image = regions.boxes[row // (regions.down.bins * regions.across.bins) * 5]
        if not -1 < image < regions.images:
            job.bad_index[1] = image
        corner, step, heights, widths = locate_bin(regions, row, job.channels)
        area = len(heights) * len(widths)
        for channel in range(0, job.channels, int(WIDTH)):
            count, result = (
                job.channels - channel,
                splat(-math.inf if area and not regions.position_sensitive else 0.0, WIDTH),
            )
            argmax = splat(heights.start * regions.across.size + widths.start if area else -1, WIDTH)
            for h in heights:
                for pixel in range(h * regions.across.size + widths.start, h * regions.across.size + widths.stop):
                    value = load(job.x + (corner + pixel * step + channel), count, WIDTH)
                    if regions.position_sensitive:
                        result = result + value * (1 / area)
                    else:
                        wins = (value > result) | (value != value)
                        result, argmax = select(wins, value, result), select(wins, pixel, argmax)
            store(job.y + (row * job.channels + channel), count, result)
            if job.argmax:
                store(job.argmax + (row * job.channels + channel), count, argmax)


@kernel(tasks=lambda job: min(ceil_div(job.channels, LANES), max_tasks()))
def roi_pool_gradient(job: RoiPoolGradient, task: int, tasks: int, scratch: Floats) -> None:
    """Regions may overlap, so the tasks divide the channels among them."""
    vectors, width = task_range(ceil_div(job.channels, LANES), task, tasks), job.rois.across.size
    first, end = vectors.start * LANES, min(vectors.stop * LANES, job.channels)
    for row in range(job.rows):
        corner, step, heights, widths = locate_bin(job.rois, row, job.channels)
        dy, area = job.dy + row * job.channels, len(heights) * len(widths)
        for channel in range(first, end if area and job.argmax else 0):
            job.dx[corner + int(job.argmax[row * job.channels + channel]) * step + channel] += dy[channel]
        for channel in range(first, end if area and not job.argmax else 0, LANES):
            gradient = load(dy + channel, end - channel) * (1 / area)
            for h in heights:
                for w in widths:
                    dx = job.dx + (corner + (h * width + w) * step + channel)
                    store(dx, end - channel, load(dx, end - channel) + gradient)

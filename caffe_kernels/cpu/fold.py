"""Summing unfolded windows back into an image, for results with too few channels to fill a vector."""

from typing import NamedTuple

from caffe_kernels.cpu.kernel import kernel, parts
from caffe_kernels.cpu.language import Longs, as_longs, share
from caffe_kernels.cpu.sweep import locate
from caffe_kernels.jobs import Floats
from caffe_kernels.sweep import Sweep, point_count, tap_count

CHUNK = 32  # points at a time


class Fold(NamedTuple):
    """Each pixel that the sweep reads holds (channels, filter's taps). `taps` names the sweep's among those."""

    sweep: Sweep
    channels: int
    taps: Longs
    y: Floats


@kernel(
    tasks=lambda job: parts(point_count(job.sweep), job.sweep.channels),
    scratch=lambda job: 2 * (tap_count(job.sweep) + 1) * CHUNK,
)
def fold(job: Fold, task: int, tasks: int, scratch: Floats) -> None:
    sweep, taps, table = job.sweep, tap_count(job.sweep), as_longs(scratch)
    points, channel_step = share(point_count(sweep), task, tasks), sweep.channels // job.channels
    for first in range(points.start, points.stop, CHUNK):
        count = min(CHUNK, points.stop - first)
        locate(sweep, first, count, table, CHUNK)
        for point in range(count):
            for channel in range(job.channels):
                value = 0.0
                for tap in range(taps):
                    offset = table[tap * CHUNK + point]
                    if offset >= 0:
                        value += sweep.x[offset + channel * channel_step + job.taps[tap]]
                job.y[table[taps * CHUNK + point] + channel] = value

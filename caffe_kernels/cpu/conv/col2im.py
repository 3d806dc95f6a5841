"""Summing unfolded windows back into an image, for results with too few channels to fill a vector."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.offsets import locate
from caffe_kernels.cpu.jit.language import Longs, as_longs, share
from caffe_kernels.cpu.runtime.kernel import kernel, parts
from caffe_kernels.geometry import ConvGeometry, point_count, tap_count
from caffe_kernels.jobs import Floats

CHUNK = 32  # points at a time


class Col2im(NamedTuple):
    """Each pixel that the geometry reads holds (channels, filter's taps). `taps` names the geometry's among those."""

    geometry: ConvGeometry
    channels: int
    taps: Longs
    y: Floats


@kernel(
    tasks=lambda job: parts(point_count(job.geometry), job.geometry.channels),
    scratch=lambda job: 2 * (tap_count(job.geometry) + 1) * CHUNK,
)
def fold(job: Col2im, task: int, tasks: int, scratch: Floats) -> None:
    geometry, taps, table = job.geometry, tap_count(job.geometry), as_longs(scratch)
    points, channel_step = share(point_count(geometry), task, tasks), geometry.channels // job.channels
    for first in range(points.start, points.stop, CHUNK):
        count = min(CHUNK, points.stop - first)
        locate(geometry, first, count, table, CHUNK)
        for point in range(count):
            for channel in range(job.channels):
                value = 0.0
                for tap in range(taps):
                    offset = table[tap * CHUNK + point]
                    if offset >= 0:
                        value += geometry.x[offset + channel * channel_step + job.taps[tap]]
                job.y[table[taps * CHUNK + point] + channel] = value

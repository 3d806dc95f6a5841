"""col2im, which sums unfolded windows back into an image. It serves data gradients that have very few channels."""

from typing import NamedTuple

from caffe_kernels.cpu.conv.offsets import fill_offsets, table_floats
from caffe_kernels.cpu.jit.language import Longs, as_longs
from caffe_kernels.cpu.runtime.kernel import kernel, parts, task_range
from caffe_kernels.geometry import ConvGeometry, point_count, tap_count
from caffe_kernels.jobs import Floats

CHUNK = 32  # output pixels at a time


class Col2im(NamedTuple):
    """Each source pixel holds (channels, filter taps) floats. `taps` maps the geometry's taps to the filter's."""

    geometry: ConvGeometry
    channels: int
    taps: Longs
    y: Floats


@kernel(
    tasks=lambda job: parts(point_count(job.geometry), job.geometry.channels),
    scratch=lambda job: table_floats(job.geometry, CHUNK),
)
def col2im(job: Col2im, task: int, tasks: int, scratch: Floats) -> None:
    geometry, taps, table = job.geometry, tap_count(job.geometry), as_longs(scratch)
    points, channel_step = task_range(point_count(geometry), task, tasks), geometry.channels // job.channels
    for first in range(points.start, points.stop, CHUNK):
        count = min(CHUNK, points.stop - first)
        fill_offsets(geometry, first, count, table, CHUNK)
        for point in range(count):
            for channel in range(job.channels):
                value = 0.0
                for tap in range(taps):
                    offset = table[tap * CHUNK + point]
                    if offset >= 0:
                        value += geometry.x[offset + channel * channel_step + job.taps[tap]]
                job.y[table[taps * CHUNK + point] + channel] = value

"""Finding the places that a Sweep reads and writes."""

from caffe_kernels.cpu.language import Longs, inline
from caffe_kernels.jobs import Floats
from caffe_kernels.sweep import Sweep, point_count, tap_count

inline(point_count)
inline(tap_count)


@inline
def locate(sweep: Sweep, first: int, count: int, table: Longs, step: int) -> None:
    """Tabulate offsets for `count` points: a row of `step` for each tap (−1 in the padding), then the results'."""
    down, across = sweep.down, sweep.across
    line, j = divmod(first, across.points)
    image, i = divmod(line, down.points)
    for point in range(count):
        for r in range(down.taps):
            h = down.origin + i * down.stride + r * down.step
            for s in range(across.taps):
                w = across.origin + j * across.stride + s * across.step
                offset = ((image * down.extent + h) * across.extent + w) * sweep.channels
                inside = (h >= 0) & (h < down.extent) & (w >= 0) & (w < across.extent)
                table[(r * across.taps + s) * step + point] = offset if inside else -1
        table[tap_count(sweep) * step + point] = (
            image * sweep.image_step + i * down.target_step + j * across.target_step
        )
        j += 1
        if j == across.points:
            i, j = i + 1, 0
            if i == down.points:
                image, i = image + 1, 0


@inline
def source(sweep: Sweep, offset: int, channel: int) -> Floats:
    return sweep.x + (offset + channel) if offset >= 0 else sweep.zeros

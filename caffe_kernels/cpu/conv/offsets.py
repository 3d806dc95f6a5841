"""The offsets that a convolution reads and writes. A point is an output pixel, and a tap is a filter position."""

from caffe_kernels.cpu.jit.language import Longs, inline
from caffe_kernels.geometry import ConvGeometry, Phase, point_count, tap_count
from caffe_kernels.jobs import Floats

inline(point_count)
inline(tap_count)


@inline
def fill_offsets(geometry: ConvGeometry, first: int, count: int, table: Longs, step: int) -> None:
    """Fills the indirection table for `count` points from `first` on. The table's rows are `step` apart.

    Each tap has a row of offsets into x, with −1 for padding. A last row has the offsets of the results.
    """
    down, across = geometry.down, geometry.across
    line, j = divmod(first, across.points)
    image, i = divmod(line, down.points)
    done, pixel_step = 0, across.stride * geometry.channels
    while done < count:  # Taking one image row at a time lets LLVM vectorise the inner loops.
        run = min(count - done, across.points - j)
        for r in range(down.taps):
            h = down.origin + i * down.stride + r * down.step
            width = across.extent if 0 <= h < down.extent else 0
            for s in range(across.taps):
                w = across.origin + j * across.stride + s * across.step
                offset = ((image * down.extent + h) * across.extent + w) * geometry.channels
                row = table + ((r * across.taps + s) * step + done)
                for point in range(run):
                    column = w + point * across.stride
                    row[point] = offset + point * pixel_step if (column >= 0) & (column < width) else -1
        row = table + (tap_count(geometry) * step + done)
        for point in range(run):
            row[point] = image * geometry.image_step + i * down.target_step + (j + point) * across.target_step
        done, j = done + run, 0
        image, i = (image + 1, 0) if i + 1 == down.points else (image, i + 1)


def table_floats(geometry: ConvGeometry, points: int) -> int:
    """The scratch that an indirection table takes."""
    return 2 * (tap_count(geometry) + 1) * points


@inline
def input_at(geometry: ConvGeometry, offset: int, channel: int) -> Floats:
    return geometry.x + (offset + channel) if offset >= 0 else geometry.zeros


def flattened(geometry: ConvGeometry) -> ConvGeometry:
    """Treats all the pixels of a dense 1×1 convolution as one long row. Any other geometry is returned unchanged."""
    down, across = geometry.down, geometry.across
    is_1x1 = all((a.taps, a.origin, a.stride, a.extent) == (1, 0, 1, a.points) for a in (down, across))
    line = across.points * across.target_step
    if not is_1x1 or (down.target_step, geometry.image_step) != (line, down.points * line):
        return geometry
    points = point_count(geometry)
    down, across = down._replace(points=1, extent=1), across._replace(points=points, extent=points)
    return geometry._replace(images=1, down=down, across=across)


def ascending(phase: Phase) -> Phase:
    """The same phase with its taps in the order of the pixels that they read."""
    down, across = phase.geometry.down, phase.geometry.across
    if down.step > 0:
        return phase
    down, across = (a._replace(origin=a.origin + (a.taps - 1) * a.step, step=-a.step) for a in (down, across))
    return phase._replace(geometry=phase.geometry._replace(down=down, across=across), taps=phase.taps[::-1].copy())

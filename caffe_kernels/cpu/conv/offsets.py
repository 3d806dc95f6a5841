"""Finding the places that a ConvGeometry reads and writes."""

from caffe_kernels.cpu.jit.language import Longs, inline
from caffe_kernels.geometry import ConvGeometry, Phase, point_count, tap_count
from caffe_kernels.jobs import Floats

inline(point_count)
inline(tap_count)


@inline
def locate(geometry: ConvGeometry, first: int, count: int, table: Longs, step: int) -> None:
    """Tabulate offsets for `count` points: a row of `step` for each tap (−1 in the padding), then the results'."""
    down, across = geometry.down, geometry.across
    line, j = divmod(first, across.points)
    image, i = divmod(line, down.points)
    done, pixel_step = 0, across.stride * geometry.channels
    while done < count:  # a line's points at a time, in loops that the compiler can vectorise
        run = min(count - done, across.points - j)
        for r in range(down.taps):
            h = down.origin + i * down.stride + r * down.step
            width = across.extent if 0 <= h < down.extent else 0
            for s in range(across.taps):
                w = across.origin + j * across.stride + s * across.step
                offset = ((image * down.extent + h) * across.extent + w) * geometry.channels
                row = table + ((r * across.taps + s) * step + done)
                for point in range(run):
                    place = w + point * across.stride
                    row[point] = offset + point * pixel_step if (place >= 0) & (place < width) else -1
        row = table + (tap_count(geometry) * step + done)
        for point in range(run):
            row[point] = image * geometry.image_step + i * down.target_step + (j + point) * across.target_step
        done, j = done + run, 0
        image, i = (image + 1, 0) if i + 1 == down.points else (image, i + 1)


@inline
def source(geometry: ConvGeometry, offset: int, channel: int) -> Floats:
    return geometry.x + (offset + channel) if offset >= 0 else geometry.zeros


def in_one_line(geometry: ConvGeometry) -> ConvGeometry:
    """A geometry that takes every pixel once, in order, as one long line. Any other is left as it is."""
    down, across = geometry.down, geometry.across
    plain = all((axis.taps, axis.origin, axis.stride, axis.extent) == (1, 0, 1, axis.points) for axis in (down, across))
    line = across.points * across.target_step
    if not plain or (down.target_step, geometry.image_step) != (line, down.points * line):
        return geometry
    points = point_count(geometry)
    return geometry._replace(
        images=1, down=down._replace(points=1, extent=1), across=across._replace(points=points, extent=points)
    )


def ascending(phase: Phase) -> Phase:
    """The same phase with its taps in the order of the pixels that they read."""
    down, across = phase.geometry.down, phase.geometry.across
    if down.step > 0:
        return phase
    down, across = (
        axis._replace(origin=axis.origin + (axis.taps - 1) * axis.step, step=-axis.step) for axis in (down, across)
    )
    return phase._replace(geometry=phase.geometry._replace(down=down, across=across), taps=phase.taps[::-1].copy())

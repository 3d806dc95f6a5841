"""Reading a window's sizes from the several ways that a prototxt can give them, and checking that it fits."""

import math
from collections.abc import Sequence

from caffe_core import Shape, ops
from caffe_core.blob import MAX_COUNT
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import ConvolutionParameter, PoolingParameter


def read_sizes(
    param: ConvolutionParameter | PoolingParameter, name: str, listed: Sequence[int], axes: int, default: int | None
) -> Shape:
    """One size for each spatial axis, from `listed` (the field `name`) or from its _h and _w forms."""
    stem = name.removesuffix("_size")
    pair = [field for field in (f"{stem}_h", f"{stem}_w") if hasattr(param, field)]
    if any(param.HasField(field) for field in pair):  # type: ignore[arg-type]
        require(not listed, f"give {name} or {stem}_h and {stem}_w, not both")
        require(axes == 2, f"{stem}_h and {stem}_w need two spatial axes, and the bottom has {axes}")
        named = {field: getattr(param, field) for field in pair}
        sizes = tuple(named.values())
    else:
        values = list(listed) or ([] if default is None else [default])
        require(values or not axes, f"{name} is missing")
        require(len(values) in (1, axes), f"give {name} once or for each of {axes} axes, not {len(values)} times")
        sizes = tuple(values * axes if len(values) == 1 else values)
        named = {name: min(sizes, default=1)}
    for field, size in named.items():
        require(size > 0 or default == 0, f"{field} must be given and be at least 1")
    return sizes


def convolution_window(param: ConvolutionParameter, axes: int) -> ops.Window:
    return ops.Window(
        read_sizes(param, "kernel_size", param.kernel_size, axes, None),
        read_sizes(param, "stride", param.stride, axes, 1),
        read_sizes(param, "pad", param.pad, axes, 0),
        read_sizes(param, "dilation", param.dilation, axes, 1),
    )


def convolved(inputs: Shape, window: ops.Window) -> Shape:
    """Caffe divides towards zero, so a kernel too large by less than the stride still gives one output."""
    axes = zip(inputs, window.pad, window.span, window.stride, strict=True)
    outputs = require_output(tuple(int((n + 2 * pad - span) / step) + 1 for n, pad, span, step in axes), inputs, window)
    require_paddable(inputs, outputs, window)
    return outputs


def padded_size(inputs: Shape, outputs: Shape, window: ops.Window) -> Shape:
    return tuple(map(sum, zip(window.pad, inputs, window.end_pad(inputs, outputs), strict=True)))


def require_four_axes(shape: Shape) -> None:
    require(len(shape) == 4, f"the bottom must have four axes, and is {shape_text(shape)}")


def require_paddable(inputs: Shape, outputs: Shape, window: ops.Window) -> None:
    padded = padded_size(inputs, outputs, window)
    require(math.prod(padded) <= MAX_COUNT, f"its windows cover {shape_text(padded)}, over the limit of {MAX_COUNT:,}")


def require_output(outputs: Shape, inputs: Shape, window: ops.Window) -> Shape:
    kernel = f"a {shape_text(window.span)} kernel with pad {shape_text(window.pad)}"
    require(min(outputs, default=1) > 0, f"{kernel} leaves nothing of a {shape_text(inputs)} input")
    return outputs

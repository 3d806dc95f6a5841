"""Finding the element at fault in a gradient that failed its check along a direction."""

from collections.abc import Callable

import numpy as np

from caffe_cli.inputs.differences import Element
from caffe_core import Array

_FEW = 256  # Up to this many elements are all tried. Each try costs a few forward passes.


def worst_element(
    gradient: Array, direction: Array, slope_along: Callable[[Array], float], groups: Array | None = None
) -> Element:
    """A large blob is halved again and again, keeping the half in which backward is further from `slope_along`.

    `groups` numbers the elements so that those which must move together share a number. Their gradients are summed.
    """
    if not (finite := np.isfinite(gradient)).all():
        groups, offset = None, int(finite.argmin())
    groups = np.arange(gradient.size).reshape(gradient.shape) if groups is None else groups

    def part(start: int, end: int) -> Array:
        return np.where((start <= groups) & (groups < end), direction, 0)

    def gap(start: int, end: int) -> float:
        return float(np.sum(gradient * (moved := part(start, end)))) - slope_along(moved)

    start, end = 0, int(groups.max()) + 1
    if not finite.all():
        start = offset
    elif end <= _FEW:
        sizes = (abs(part(each, each + 1)).max() for each in range(end))
        start = int(np.argmax([size and abs(gap(each, each + 1)) / size for each, size in enumerate(sizes)]))
    else:
        whole = gap(start, end)
        while end - start > 1:
            first = gap(start, middle := (start + end) // 2)
            start, end, whole = (
                (start, middle, first) if abs(first) >= abs(whole - first) else (middle, end, whole - first)
            )
    members = groups == start
    offset = int(np.where(members, abs(gradient), -1).argmax())
    size = abs(direction.flat[offset]) or 1
    return Element.at(offset, gradient.shape, gradient[members].sum(), slope_along(members * size) / size)

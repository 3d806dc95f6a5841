"""Non-maximum suppression. It decides shapes, so it runs on the host between plans, whatever the net's device."""

from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_core.ops import NonMaxSuppression
from caffe_kernels.cpu.jit.language import ONE_REGISTER, Vector, inline, select, splat, total
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.runtime.kernel import kernel, launch
from caffe_kernels.jobs import Floats, Words

_LEFT, _TOP, _RIGHT, _BOTTOM, _LABEL, _AREA = range(6)
_AT_ONCE = 8 * LANES  # kept boxes between two looks at the verdict


class Suppress(NamedTuple):
    """`boxes` has a line for each side and one of labels. `kept` receives the number of positions, and then those."""

    length: int
    boxes: Floats
    threshold: float
    eta: float
    most: int
    kept: Words


def suppress(op: NonMaxSuppression, boxes: Array, labels: Array) -> Array:
    lines, most = np.empty((5, boxes.shape[1]), np.float32), min(op.most, boxes.shape[1])
    lines[:_LABEL], lines[_LABEL], kept = boxes, labels, np.empty(most + 1, np.uint32)
    launch(Suppress(boxes.shape[1], lines, op.threshold, op.eta, most, kept))()
    return kept[1 : 1 + kept[0]]


@inline
def shared_length(starts: Vector, ends: Vector, start: float, end: float) -> Vector:
    length = select(ends > end, end, ends) - select(starts < start, start, starts)
    return select(length < 0, 0, length)


@inline
def clashes(box: Floats, others: Floats, step: int, count: int, threshold: float) -> bool:
    """The box and the others lie in the same lines, `step` apart."""
    found = splat(0, ONE_REGISTER)
    for at in range(0, count, LANES):
        some, left = others + at, count - at
        width = shared_length(get(some, left), get(some + _RIGHT * step, left), box[0], box[_RIGHT * step])
        tops, bottoms = get(some + _TOP * step, left), get(some + _BOTTOM * step, left)
        common = width * shared_length(tops, bottoms, box[_TOP * step], box[_BOTTOM * step])
        overlap = common / (get(some + _AREA * step, left) + box[_AREA * step] - common)
        found = select(
            get(some + _LABEL * step, left) == box[_LABEL * step], select(overlap > threshold, 1, found), found
        )
    return total(found) > 0


@kernel(tasks=lambda job: 1, scratch=lambda job: 6 * job.most)
def keep_apart(job: Suppress, task: int, tasks: int, scratch: Floats) -> None:
    """Each box is tried in the place after the kept ones."""
    step, count, threshold = job.most, 0, job.threshold
    for position in range(job.length):
        box, is_free = scratch + count, True
        if count == job.most:
            break
        for line in range(_AREA):
            box[line * step] = job.boxes[line * job.length + position]
        box[_AREA * step] = (box[_RIGHT * step] - box[0]) * (box[_BOTTOM * step] - box[_TOP * step])
        for first in range(0, count, _AT_ONCE):
            if clashes(box, scratch + first, step, min(_AT_ONCE, count - first), threshold):
                is_free = False
                break
        if is_free:
            count += 1
            job.kept[count] = position
            threshold = threshold * job.eta if threshold > 0.5 else threshold
    job.kept[0] = count

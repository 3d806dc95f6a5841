"""Non-maximum suppression. It decides shapes, so it runs on the host between plans, whatever the net's device."""

from typing import NamedTuple

import numpy as np

from caffe_core import Array
from caffe_core.ops import NonMaxSuppression
from caffe_kernels.cpu.jit.language import Vector, inline, load, reduce_add, select, splat
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, launch
from caffe_kernels.jobs import Floats, Words

_LEFT, _TOP, _RIGHT, _BOTTOM, _LABEL, _AREA = range(6)
_BLOCK = 8 * LANES  # A candidate is compared with this many kept boxes between checks for an early exit.


class Suppress(NamedTuple):
    """`boxes` has a row for each side and one of labels. `kept` receives a count, and then the kept boxes' indices."""

    length: int
    boxes: Floats
    threshold: float
    eta: float
    most: int
    kept: Words


def suppress(op: NonMaxSuppression, boxes: Array, labels: Array) -> Array:
    rows, most = np.empty((5, boxes.shape[1]), np.float32), min(op.most, boxes.shape[1])
    rows[:_LABEL], rows[_LABEL] = boxes, labels
    kept = np.empty(most + 1, np.uint32)
    launch(Suppress(boxes.shape[1], rows, op.threshold, op.eta, most, kept))()
    return kept[1 : 1 + kept[0]]


@inline
def overlap_length(starts: Vector, ends: Vector, start: float, end: float) -> Vector:
    length = select(ends > end, end, ends) - select(starts < start, start, starts)
    return select(length < 0, 0, length)


@inline
def overlaps_any(box: Floats, others: Floats, step: int, count: int, threshold: float) -> bool:
    """Whether a box overlaps another of its label too much. The fields of each box lie `step` floats apart."""
    found = splat(0)
    for at in range(0, count, LANES):
        other, left = others + at, count - at
        width = overlap_length(load(other, left), load(other + _RIGHT * step, left), box[0], box[_RIGHT * step])
        tops, bottoms = load(other + _TOP * step, left), load(other + _BOTTOM * step, left)
        intersection = width * overlap_length(tops, bottoms, box[_TOP * step], box[_BOTTOM * step])
        iou = intersection / (load(other + _AREA * step, left) + box[_AREA * step] - intersection)
        same_label = load(other + _LABEL * step, left) == box[_LABEL * step]
        found = select(same_label, select(iou > threshold, 1, found), found)
    return reduce_add(found) > 0


@kernel(tasks=lambda job: 1, scratch=lambda job: 6 * job.most)
def non_max_suppression(job: Suppress, task: int, tasks: int, scratch: Floats) -> None:
    """Scratch has a column for each kept box. Each candidate is written to the next column, and stays if it is kept."""
    step, count, threshold = job.most, 0, job.threshold
    for position in range(job.length):
        box, is_kept = scratch + count, True
        if count == job.most:
            break
        for row in range(_AREA):
            box[row * step] = job.boxes[row * job.length + position]
        box[_AREA * step] = (box[_RIGHT * step] - box[0]) * (box[_BOTTOM * step] - box[_TOP * step])
        for first in range(0, count, _BLOCK):
            if overlaps_any(box, scratch + first, step, min(_BLOCK, count - first), threshold):
                is_kept = False
                break
        if is_kept:
            count += 1
            job.kept[count] = position
            threshold = threshold * job.eta if threshold > 0.5 else threshold
    job.kept[0] = count

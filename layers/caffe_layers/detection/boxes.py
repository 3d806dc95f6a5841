"""Ranking boxes and suppressing those that overlap, on the host. Boxes are columns: left, top, right, bottom."""

from collections.abc import Iterator

import numpy as np

from caffe_core import Array, ops

PIXEL_OFFSET = np.array([[0], [0], [1], [1]], np.float32)  # Boxes in pixels include their right and bottom edges.
_FIRST_SORTED = 1024  # scores; NMS rarely needs more, and sorting all of them is slow


def from_centres(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2])


def top_scores(scores: Array, threshold: float = -np.inf, count: int = _FIRST_SORTED) -> Iterator[Array]:
    """Longer and longer lists of the indices of scores above `threshold`, best first, so that a caller can stop early.

    The first list has about `count`, and the last has all. A tie goes to the lower index.
    """
    above = scores > threshold
    while np.count_nonzero(above) > 2 * count:
        step = count // 16 + 1  # The 16th best of every step-th score is reached by about `count` of all scores.
        if len(sample := np.sort(scores[::step][above[::step]])):
            yield _best_first(scores, scores >= sample[-16:].min())
        count *= 4
    yield _best_first(scores, above)


def _best_first(scores: Array, chosen: Array) -> Array:
    """Sorts int64 keys of (score's bits, index), which is ten times as fast as a stable argsort of the scores."""
    indices = np.flatnonzero(chosen)
    bits = (0 - scores[indices]).view(np.int32).astype(np.int64)
    return np.sort((bits ^ bits >> 31 & 0x7FFFFFFF) << 32 | indices) & 0xFFFFFFFF


def suppress(op: ops.NonMaxSuppression, boxes: Array, labels: Array) -> Array:
    """Greedy non-maximum suppression of boxes that are sorted best first. Returns the indices of those kept."""
    boxes, labels = boxes.astype(np.float32), np.broadcast_to(labels, boxes.shape[1])
    areas, threshold = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1]), np.float32(op.threshold)
    overlaps = np.zeros(len(labels), np.float32)  # each box's largest IoU with a kept box of its label
    kept: list[int] = []
    for position in range(len(labels)):
        if len(kept) < op.most and not (kept and overlaps[position] > threshold):
            kept.append(position)
            box = boxes[:, position, None]
            common = np.maximum(np.minimum(boxes[2:], box[2:]) - np.maximum(boxes[:2], box[:2]), 0).prod(axis=0)
            overlaps = np.fmax(overlaps, (labels == labels[position]) * common / (areas + areas[position] - common))
            threshold *= np.float32(op.eta if threshold > 0.5 else 1)
    return np.array(kept, int)

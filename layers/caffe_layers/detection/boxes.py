"""Ranking boxes and suppressing those that overlap, on the host. Boxes are float32 columns: left, top, right, bottom.

Both work a block at a time, so a caller that has enough boxes never pays for the rest.
"""

from collections.abc import Iterator

import numpy as np

from caffe_core import Array

_BLOCK = 128  # Matrices of overlaps stay in the cache.
_FIRST_SORTED = 1024


def around(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2])


def ranked(scores: Array, floor: float = -np.inf) -> Iterator[Array]:
    """Blocks of the indices of the scores above `floor`, best first. A tie goes to the lower index."""
    waiting, count = scores > floor, _FIRST_SORTED
    while left := np.count_nonzero(waiting):
        chosen = waiting
        if left > 4 * count:  # A sample gives a score that about `count` others reach.
            step = count // 16 + 1
            sample = np.sort(scores[::step][waiting[::step]])
            chosen = waiting & (scores >= sample[-16:].min(initial=np.inf)) if len(sample) else waiting
        indices = np.flatnonzero(chosen)
        indices = indices[np.argsort(-scores[indices], kind="stable")]
        yield from (indices[start : start + _BLOCK] for start in range(0, len(indices), _BLOCK))
        waiting[indices], count = False, 4 * count


class Suppressor:
    """Greedy non-maximum suppression: a box is kept unless it overlaps a kept one of its label by over `threshold`.

    With an `eta` below 1, each box that is kept multiplies a threshold above 0.5 by it.
    """

    def __init__(self, threshold: float, eta: float = 1) -> None:
        self.threshold, self.eta = np.float32(threshold), np.float32(eta)
        self._kept = np.empty((6, 0), np.float32)  # boxes, with their areas and labels

    def __len__(self) -> int:
        return self._kept.shape[1]

    def admit(self, boxes: Array, labels: Array = 0) -> Array:
        """The positions of those that are kept among the next boxes, which come best first."""
        new = np.empty((6, boxes.shape[1]), np.float32)
        new[:4], new[4], new[5] = boxes, (boxes[2] - boxes[0]) * (boxes[3] - boxes[1]), labels
        if self.eta == 1:
            return self._admit(new)
        admitted = []
        for position in range(new.shape[1]):
            if len(self._admit(new[:, position, None])):
                admitted.append(position)
                self.threshold *= self.eta if self.threshold > 0.5 else np.float32(1)
        return np.array(admitted, int)

    def _admit(self, new: Array) -> Array:
        alive = np.arange(new.shape[1])
        for start in range(0, len(self), 4 * _BLOCK):
            alive = alive[~self._clashes(new[:, alive], self._kept[:, start : start + 4 * _BLOCK]).any(axis=1)]
        new = new[:, alive]
        beats, beaten = self._clashes(new, new) & (alive[:, None] < alive), np.zeros(len(alive), bool)
        for position in np.flatnonzero(beats.any(axis=1)).tolist():
            if not beaten[position]:
                beaten |= beats[position]
        self._kept = np.concatenate([self._kept, new[:, ~beaten]], axis=1)
        return alive[~beaten]

    def _clashes(self, some: Array, others: Array) -> Array:
        a, b = some[:, :, None], np.ascontiguousarray(others)
        common, height = np.minimum(a[2], b[2]), np.minimum(a[3], b[3])
        common -= np.maximum(a[0], b[0])
        height -= np.maximum(a[1], b[1])
        common *= (common > 0) & (height > 0) & (a[5] == b[5])
        common *= height
        return common / (a[4] + b[4] - common) > self.threshold


def survivors(boxes: Array, scores: Array, threshold: float, floor: float) -> Array:
    """The indices of the boxes that score above `floor` and are not suppressed, best first."""
    suppressor = Suppressor(threshold)
    kept = [block[suppressor.admit(boxes[:, block])] for block in ranked(scores, floor)]
    return np.concatenate([np.empty(0, int), *kept])

"""The bases of layers that choose among boxes, and so find their tops' shapes as they run."""

from collections.abc import Sequence

import numpy as np

from caffe_core import CPU, Array, Blob, Shape, caffe_copy, ops
from caffe_layers import Layer
from caffe_layers.detection.boxes import suppress

_CAPACITY = 1 << 15  # elements allocated for each top at first


class BoxSelection(Layer):
    """Selects boxes on the host and in float32, whatever the net's precision, so that the selection never varies."""

    on_host = True
    graded_bottoms = graded_tops = 0
    suppress: ops.Suppressor = staticmethod(suppress)  # The net may replace it with a CPU kernel.

    def choose(self, *bottom: Array) -> Sequence[Array]:
        raise NotImplementedError

    def attach(self, top: Sequence[Blob]) -> None:
        """Allocate spare capacity, because reallocating a top invalidates the net's plans."""
        for blob in top:
            shape = blob.shape
            blob.reshape(_CAPACITY)
            blob.reshape(*shape)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.reshape([blob.shape for blob in bottom])
        arrays = (np.asarray(blob.view("data", CPU), np.float32) for blob in bottom)
        for blob, values in zip(top, self.choose(*arrays), strict=False):
            if values.size * self.dtype.itemsize > blob.memory["data"].size:
                blob.reshape(4 * values.size)
            blob.reshape(*values.shape)
            caffe_copy(values, blob.overwritten_view("data", CPU))


class DetectionBase(BoxSelection):
    """The top is 1x1xNx7. If nothing is found in the whole batch, each image has one row: its number, then −1s."""

    detects = True

    def detect(self, image: int, bottom: Sequence[Array]) -> tuple[Array, Array, Array]:
        """One image's labels, scores and boxes."""
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [(1, 1, 1, 7)]

    def choose(self, *bottom: Array) -> Sequence[Array]:
        images, found = range(len(bottom[0])), [np.empty((7, 0))]
        for image in images:
            labels, scores, boxes = self.detect(image, bottom)
            found.append(np.vstack([np.full(len(scores), image), labels, scores, boxes]))
        rows = np.concatenate(found, axis=1).T
        return [np.reshape(rows if len(rows) else [[image, *[-1] * 6] for image in images], (1, 1, -1, 7))]

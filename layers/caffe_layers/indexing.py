"""The base of layers that read integers, such as labels, from a blob of floats."""

from collections.abc import Sequence

import numpy as np

from caffe_core import CPU, Array, Blob, Shape, caffe_set
from caffe_layers import Layer
from caffe_prototxt.errors import CaffeError

_LONG_ROW = 384  # From this row length on, a Python loop over the rows beats NumPy's add.at.


class Indexing(Layer):
    """A GPU cannot raise during a pass, so a bad index is recorded and clamped, and `verify` reports it afterwards."""

    index_name = "label"

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.state = [Blob((3,), self.dtype)]  # the lowest and the highest index, and the limit

    def indices(self, values: Array, limit: int, ignored: int | None = None) -> tuple[Array, Array]:
        """`values` truncated to integers from 0 to below `limit`, and a mask of those not `ignored`."""
        xp = self.xp
        valid = xp.ones(values.shape, bool) if ignored is None else xp.trunc(values) != ignored
        values = values if ignored is None else xp.where(valid, values, 0)
        index_range = self.mutable_data(self.state[0])
        index_range[0:1], index_range[1:2] = values.min(), values.max()
        caffe_set(limit, index_range[2:])
        integers = values.astype(xp.int64)
        return xp.minimum(xp.maximum(integers, 0, out=integers), limit - 1, out=integers), valid

    def take_rows(self, table: Array, values: Array, out: Array) -> None:
        rows = self.indices(values.ravel(), len(table))[0]
        # The rows are already clamped, and NumPy's default bounds check would buffer the output.
        unchecked = {} if self.device.is_gpu else {"mode": "clip"}
        table.reshape(len(table), -1).take(rows, axis=0, out=out.reshape(len(rows), -1), **unchecked)

    def add_to_rows(self, table: Array, values: Array, terms: Array) -> None:
        """The reverse of `take_rows`. A row that is named several times receives each of its terms."""
        rows = self.indices(values.ravel(), len(table))[0]
        table, terms = table.reshape(len(table), -1), terms.reshape(len(rows), -1)
        if self.device.is_gpu:
            self.xp.add.at(table, rows, terms)
        elif (length := table.shape[1]) < _LONG_ROW:  # NumPy's add.at has a fast loop only for one axis.
            np.add.at(table.reshape(-1), np.add.outer(rows * length, np.arange(length)).ravel(), terms.ravel())
        else:
            for row, term in zip(rows.tolist(), terms, strict=True):
                total = table[row]
                total += term

    def verify(self) -> None:
        lowest, highest, limit = self.state[0].view("data", CPU) if self.state else (0, 0, 0)
        for index in (highest, lowest):  # Before the first pass, all three are 0.
            if not -1 < index < max(limit, 1):
                caffe_set(0, self.state[0].mutable_view("data", CPU))  # A later empty batch would not overwrite it.
                raise CaffeError(f"{self.index_name} {index:g} is outside the range 0 to {int(limit) - 1}")

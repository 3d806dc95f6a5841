"""The base of Concat and Slice, which are each other's reverse."""

import itertools
from collections.abc import Sequence

from caffe_core import Array, Blob
from caffe_layers.shape.aliasing import Sharing
from caffe_prototxt.errors import require
from caffe_prototxt.schema import ConcatParameter, SliceParameter


class ConcatBase(Sharing):
    def read_axis(self, param: ConcatParameter | SliceParameter, old_name: str) -> None:
        given = {field.name: value for field, value in param.ListFields()}
        require(not ("axis" in given and old_name in given), f"give axis or {old_name}, not both")
        self.axis = given.get(old_name, param.axis)

    def pieces(self, whole: Array, parts: Sequence[Blob]) -> list[Array]:
        """Views of `whole`, cut along the axis to the sizes of `parts`."""
        cuts = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        before = (slice(None),) * (self.axis % whole.ndim)
        return [whole[*before, start:end] for start, end in itertools.pairwise(cuts)]

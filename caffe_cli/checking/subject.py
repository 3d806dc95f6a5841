"""A layer that `test-layer` examines."""

from collections.abc import Sequence
from dataclasses import dataclass

from caffe_core import Shape
from caffe_prototxt.schema import LayerParameter


@dataclass(frozen=True)
class Subject:
    source: str
    spec: LayerParameter
    bottoms: Sequence[Shape]
    # What the net tells of a Python layer, which cannot declare these itself:
    needs_diff: frozenset[int] = frozenset()  # the bottoms whose gradients the net uses
    takes_probabilities: bool = False

"""What users derive their own layers from, as `caffe.Layer`."""

from enum import IntEnum
from typing import Any

import numpy as np

from caffe_core import Blob
from caffe_prototxt.schema import TEST, TRAIN, LayerParameter


class Phase(IntEnum):
    """A number, as in Caffe, whose `str` is its name, as py-faster-rcnn's layers expect."""

    TRAIN = TRAIN
    TEST = TEST

    def __str__(self) -> str:
        return self.name


class Blobs(list[Blob]):
    """A Python layer's parameters."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__()
        self.dtype = dtype

    def add_blob(self, *shape: int) -> None:
        self.append(Blob(shape, self.dtype))


class PythonLayer:
    """A subclass defines `setup`, `reshape` and `forward`, which take (bottom, top), and `backward`, which
    takes (top, propagate_down, bottom). These attributes are set before `setup`:
    """

    type = "Python"
    param_str: str
    param_str_: str  # py-faster-rcnn's name for it
    phase: Phase
    blobs: Blobs

    def __init__(self, spec: LayerParameter | None = None) -> None:
        """Caffe passes the LayerParameter to the constructor, so it is accepted here, though unused."""

"""What users derive their own layers from, as `caffe.Layer`."""

from typing import Any

import numpy as np

from caffe_core import Blob
from caffe_prototxt.schema import LayerParameter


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
    phase: int
    blobs: Blobs

    def __init__(self, spec: LayerParameter | None = None) -> None:
        """As in Caffe, it is made from its LayerParameter, which it has no need to keep."""

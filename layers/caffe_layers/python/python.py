import importlib
import itertools
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from caffe_core import CPU, Blob, Shape, caffe_copy
from caffe_layers import MANY, Case, Layer, register
from caffe_layers.python.base import Blobs, Phase
from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.strings import as_path


@register
class Python(Layer):
    """Runs the class `layer` of `module`, which is imported from the Python path. Importing it runs its code.

    The user's object works on blobs of its own, so no in-place neighbour can change what it saw or made.
    """

    bottoms = tops = (0, MANY)
    on_host = True
    cases = (Case("module: 'caffe_layers.python.sample' layer: 'Gain' param_str: '2'", tops=1),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.python_param
        require(param.module and param.layer, "it needs both module and layer")
        self.own_bottom = [Blob(shape, self.dtype) for shape in bottom]
        by_name = dict(zip(self.spec.bottom, self.own_bottom, strict=True))
        self.own_top = [by_name.get(name) or Blob(dtype=self.dtype) for name in self.spec.top]
        with _users_code():
            self.user = getattr(importlib.import_module(param.module), param.layer)(self.spec)
            self.user.param_str = self.user.param_str_ = as_path(param.param_str)
            self.user.phase, self.user.blobs = Phase(self.spec.phase), Blobs(self.dtype)
            self.user.setup(self.own_bottom, self.own_top)
        self.blobs = self.user.blobs
        self.fillers, self.param_propagate_down = [None] * len(self.blobs), [False] * len(self.blobs)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        for own, shape in zip(self.own_bottom, bottom, strict=True):
            own.reshape(*shape)
        with _users_code():
            self.user.reshape(self.own_bottom, self.own_top)
        return [own.extent for own in self.own_top]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for own, blob in zip(self.own_bottom, bottom, strict=True):
            own.reshape_like(blob)
            caffe_copy(self.data(blob), own.overwritten_view("data", CPU))
        with _users_code():
            self.user.reshape(self.own_bottom, self.own_top)
            self.user.forward(self.own_bottom, self.own_top)
        for own, blob in zip(self.own_top, top, strict=True):
            blob.reshape_like(own)
            self.set_data(blob, own.view("data", CPU))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        for own, blob in zip(self.own_top, top, strict=True):
            caffe_copy(self.diff(blob), own.overwritten_view("diff", CPU))
        with _users_code():
            self.user.backward(self.own_top, list(propagate_down), self.own_bottom)
        for own, blob in itertools.compress(zip(self.own_bottom, bottom, strict=True), propagate_down):
            self.set_diff(blob, own.view("diff", CPU))

    @property
    def public(self) -> Any:
        return self.user


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise CaffeError(f"{error}; add its folder to PYTHONPATH") from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename == __file__ else f" (at {frame.filename}:{frame.lineno})"
        raise CaffeError(f"{type(error).__name__}: {error}{place}") from error

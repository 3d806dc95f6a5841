"""Bindings for the parts of cuDNN's graph API that we use. The numbers are those of cudnn_graph.h in cuDNN 9."""

import ctypes
import enum
import functools
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_bool, c_char, c_float, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from caffe_core import cuda
from caffe_prototxt.errors import DeviceError, require


class Kind(enum.IntEnum):
    POINTWISE = 0
    CONVOLUTION = 1
    ENGINE = 2
    ENGINE_CONFIG = 3
    HEURISTIC = 4
    PLAN = 5
    FORWARD = 10
    BACKWARD_FILTER = 11
    BACKWARD_DATA = 12
    POINTWISE_OPERATION = 13
    GRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17


class Type(NamedTuple):
    number: int
    element: Any


HANDLE, DATA_TYPE, BOOLEAN, INT64 = Type(0, c_void_p), Type(1, c_int), Type(2, c_bool), Type(3, c_int64)
FLOAT, POINTER, CONVOLUTION_MODE, HEURISTIC_MODE = (Type(4, c_float), Type(6, c_void_p), Type(7, c_int), Type(8, c_int))
NUMERICAL_NOTE, POINTWISE_MODE = Type(11, c_int), Type(14, c_int)
DESCRIPTOR, BEHAVIOR_NOTE = Type(15, c_void_p), Type(19, c_int)

_ATTRIBUTES: dict[Kind, dict[str, tuple[int, Type]]] = {
    Kind.POINTWISE: {"mode": (0, POINTWISE_MODE), "precision": (1, DATA_TYPE)},
    Kind.CONVOLUTION: {
        "precision": (100, DATA_TYPE),
        "mode": (101, CONVOLUTION_MODE),
        "dilation": (102, INT64),
        "stride": (103, INT64),
        "pad_after": (104, INT64),
        "pad_before": (105, INT64),
        "axes": (106, INT64),
    },
    Kind.ENGINE: {"numerical_notes": (1303, NUMERICAL_NOTE), "behavior_notes": (1305, BEHAVIOR_NOTE)},
    Kind.ENGINE_CONFIG: {"engine": (300, DESCRIPTOR)},
    Kind.HEURISTIC: {"mode": (200, HEURISTIC_MODE), "graph": (201, DESCRIPTOR), "results": (202, DESCRIPTOR)},
    Kind.PLAN: {"handle": (400, HANDLE), "config": (401, DESCRIPTOR), "workspace_size": (402, INT64)},
    Kind.POINTWISE_OPERATION: {name: (number, DESCRIPTOR) for number, name in enumerate(("op", "x", "b", "y"), 750)},
    Kind.GRAPH: {"handle": (800, HANDLE), "operations": (801, DESCRIPTOR)},
    Kind.VARIANT_PACK: {"ids": (1000, INT64), "pointers": (1001, POINTER), "workspace": (1003, POINTER)},
    Kind.TENSOR: {
        "alignment": (900, INT64),
        "type": (901, DATA_TYPE),
        "shape": (902, INT64),
        "strides": (903, INT64),
        "id": (906, INT64),
        "virtual": (907, BOOLEAN),
    },
}
# The three convolutions number their attributes alike. In a gradient, w, x and y may be those tensors' diffs.
_FIELDS = {"alpha": FLOAT, "beta": FLOAT, "convolution": DESCRIPTOR, "w": DESCRIPTOR, "x": DESCRIPTOR, "y": DESCRIPTOR}
for _kind, _first in {Kind.FORWARD: 700, Kind.BACKWARD_DATA: 706, Kind.BACKWARD_FILTER: 712}.items():
    _ATTRIBUTES[_kind] = {name: (number, kind) for number, (name, kind) in enumerate(_FIELDS.items(), _first)}

FLOAT32, CROSS_CORRELATION = 0, 1
ADD, RELU = 0, 100
HEURISTIC_A, HEURISTIC_FALLBACK = 3, 2
RUNTIME_COMPILATION = 0  # a behaviour note
TENSOR_CORE, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, WINOGRAD_13X13 = 0, 1, 2, 8  # numerical notes

_lock = threading.Lock()  # A handle has one stream at a time.


class CudnnError(DeviceError):
    pass


class Descriptor:
    """A backend descriptor. With attributes it is finalized at once, and without any it is for cuDNN to fill."""

    def __init__(self, kind: Kind, **attributes: Any) -> None:
        self.kind, self._parts = kind, attributes  # cuDNN refers to the parts, so they must stay alive.
        self._as_parameter_ = c_void_p()
        _call("cudnnBackendCreateDescriptor", int(kind), byref(self._as_parameter_))
        weakref.finalize(self, cuda.library("cudnn").cudnnBackendDestroyDescriptor, self._as_parameter_).atexit = False
        for name, value in attributes.items():
            number, element_type = _ATTRIBUTES[kind][name]
            array = _array(element_type, value if isinstance(value, list | tuple) else [value])
            _call("cudnnBackendSetAttribute", self, number, element_type.number, c_int64(len(array)), array)
        if attributes:
            _call("cudnnBackendFinalize", self)

    def numbers(self, name: str) -> list[int]:
        most = 1 if _ATTRIBUTES[self.kind][name][1] is INT64 else 32
        array = _array(_ATTRIBUTES[self.kind][name][1], [0] * most)
        return array[: self._get(name, array)]

    def descriptors(self, name: str, kind: Kind, most: int) -> list["Descriptor"]:
        empty = [Descriptor(kind) for _ in range(most)]
        for each in empty:
            each._parts = {"source": self}
        return empty[: self._get(name, _array(DESCRIPTOR, empty))]

    def _get(self, name: str, array: Any) -> int:
        (number, element_type), count = _ATTRIBUTES[self.kind][name], c_int64()
        _call("cudnnBackendGetAttribute", self, number, element_type.number, c_int64(len(array)), byref(count), array)
        return count.value


def execute(gpu_handle: c_void_p, plan: Descriptor, pack: Descriptor) -> None:
    with _lock:
        _call("cudnnSetStream", gpu_handle, cuda.current_stream())
        _call("cudnnBackendExecute", gpu_handle, plan, pack)


@functools.cache
def handle(gpu: int) -> c_void_p:
    """cuDNN's handle for a GPU, which must be the current one."""
    require(version() >= 90000, f"cuDNN 9 is needed, and this is version {version()}")
    created = c_void_p()
    _call("cudnnCreate", byref(created))
    return created


def version() -> int:
    """Major·10000 + minor·100 + patch."""
    return cuda.library("cudnn").cudnnGetVersion()


def _array(element_type: Type, values: Sequence[Any]) -> Any:
    return (element_type.element * len(values))(*(getattr(value, "_as_parameter_", value) for value in values))


def _call(name: str, *arguments: object) -> None:
    library = cuda.library("cudnn")
    if status := getattr(library, name)(*arguments):
        library.cudnnGetErrorString.restype = ctypes.c_char_p
        detail = (c_char * 500)()
        library.cudnnGetLastErrorString(detail, ctypes.c_size_t(len(detail)))
        raise CudnnError(f"{name} failed: {library.cudnnGetErrorString(status).decode()}. {detail.value.decode()}")

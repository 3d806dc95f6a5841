"""Loading and launching our kernels through CUDA's driver, since CuPy cannot let one overlap the one before."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from typing import NamedTuple

from caffe_core import Shape, cuda
from caffe_kernels.backend import Launch
from caffe_prototxt.errors import DeviceError

# A CUlaunchAttribute: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION is 1.
_MAY_START_EARLY = (c_int64 * 9)(6, 1)
MOST_BLOCKS_DOWN = 65535  # on a grid's second axis, and on its third
STATIC_BYTES = 4096  # the most shared memory that a kernel declares, if its launch asks for more
_MOST_DYNAMIC_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_REPLACE = 1  # CU_STREAM_SET_CAPTURE_DEPENDENCIES


class Gpu(NamedTuple):
    name: str
    capability: int  # 90 for 9.0
    processors: int
    shared_bytes: int  # the most that a block can have

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class Module:
    def __init__(self, code: bytes) -> None:
        self._code, self._handle = code, c_void_p()
        _call("cuLibraryLoadData", byref(self._handle), code, None, None, 0, None, None, 0)

    def bind(self, function: str, grid: Shape, block: Shape, shared_bytes: int, argument: bytes) -> Launch:
        """The kernel must call `await_previous`."""
        _call("cuLibraryGetKernel", byref(kernel := c_void_p()), self._handle, function.encode())
        if shared_bytes:
            _call("cuDeviceGet", byref(device := c_int()), cuda.cupy().cuda.Device().id)
            _call(
                "cuKernelSetAttribute",
                _MOST_DYNAMIC_BYTES,
                current_gpu_properties().shared_bytes - STATIC_BYTES,
                kernel,
                device,
            )
        sizes = [(*each, 1, 1)[:3] for each in (grid, block)]
        config = _Config(
            *sizes, shared_bytes, None, ctypes.addressof(_MAY_START_EARLY), current_gpu_properties().capability >= 90
        )
        arguments = (c_char_p * 1)(argument)

        def run() -> None:
            config.stream = cuda.current_stream()
            _call("cuLaunchKernelEx", byref(config), kernel, arguments, None)

        return run


def latest_nodes() -> list[int]:
    """The nodes of the graph being captured that the next launch would wait for."""
    nodes, count = ctypes.POINTER(c_void_p)(), c_size_t()
    _call("cuStreamGetCaptureInfo_v2", cuda.current_stream(), byref(c_int()), None, None, byref(nodes), byref(count))
    return nodes[: count.value]


def wait_only_for(nodes: Sequence[int]) -> None:
    array = (c_void_p * len(nodes))(*nodes)
    _call("cuStreamUpdateCaptureDependencies", cuda.current_stream(), array, c_size_t(len(nodes)), _REPLACE)


def current_gpu_properties() -> Gpu:
    return _properties(cuda.cupy().cuda.Device().id)


@functools.cache
def _properties(gpu: int) -> Gpu:
    facts = cuda.cupy().cuda.runtime.getDeviceProperties(gpu)
    return Gpu(
        facts["name"].decode(),
        10 * facts["major"] + facts["minor"],
        facts["multiProcessorCount"],
        facts["sharedMemPerBlockOptin"],
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        _library().cuGetErrorString(c_int(status), byref(text := c_char_p()))
        raise DeviceError(f"{name} failed: {(text.value or b'').decode()}")

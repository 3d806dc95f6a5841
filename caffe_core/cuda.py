"""Finding CuPy and NVIDIA's libraries, and turning their failures into ours."""

import ctypes
import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from caffe_prototxt.errors import CaffeError, DeviceError, OutOfMemoryError, bytes_text, require

_INSTALL = "install caffe-py with the extra 'cuda12' or 'cuda13', to match the driver"


@functools.cache
def cupy() -> Any:
    """The CuPy module, once it is known to have a GPU to work on."""
    try:
        import cupy
    except ImportError as error:
        raise CaffeError(f"no usable GPU: CuPy is missing or broken; {_INSTALL}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise CaffeError(f"no usable GPU: {error}") from error
    return cupy


def gpu_count() -> int:
    return cupy().cuda.runtime.getDeviceCount()


def require_gpu(gpu: int) -> None:
    require(0 <= gpu < gpu_count(), f"there is no GPU {gpu}; the last one is {gpu_count() - 1}")


@functools.cache
def bindings(name: str) -> Any:
    """A module of cuda-bindings, such as "driver". It is imported on first use, since only a GPU needs it."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise CaffeError(f"the package cuda-bindings is missing or broken; {_INSTALL}") from error


@functools.cache
def library(name: str) -> ctypes.CDLL:
    """One of NVIDIA's libraries, such as cuDNN, for the calls that CuPy lacks or will not let a graph capture."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except DynamicLibNotFoundError as error:
        raise CaffeError(f"NVIDIA's {name} library is missing; {_INSTALL}") from error


def pointer(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.data.ptr)


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(cupy().cuda.get_current_stream().ptr)


@contextmanager
def checked(gpu: int | None = None) -> Iterator[None]:
    """Report what CuPy raises for a failed CUDA call as a CaffeError."""
    cuda = cupy().cuda
    try:
        yield
    except cuda.memory.OutOfMemoryError as error:
        free, total = map(bytes_text, cuda.Device(gpu).mem_info)
        raise OutOfMemoryError(f"out of GPU memory: {free} is free of {total}. {error} Try a smaller batch") from error
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
        raise DeviceError(f"CUDA failed: {error}") from error

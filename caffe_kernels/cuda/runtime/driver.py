"""The calls to CUDA's driver that CuPy lacks: programmatic dependent launch, and steering the capture of a graph."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from caffe_core import Shape, cuda
from caffe_kernels.backend import Launch
from caffe_prototxt.errors import DeviceError

MAX_GRID_YZ = 65535  # blocks
MAX_STATIC_SHARED_BYTES = 4096  # the most that a kernel declares, if it takes dynamic shared memory too


class Gpu(NamedTuple):
    name: str
    capability: int  # 90 for 9.0
    sm_count: int
    shared_bytes: int  # the most that a block can have

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"


class Grid(NamedTuple):
    blocks: Shape
    threads: Shape  # in each block
    shared_bytes: int = 0  # dynamic shared memory


class Module:
    def __init__(self, cubin: bytes) -> None:
        self._cubin = cubin  # The driver loads lazily, so the code is kept alive.
        (self._library,) = _call("cuLibraryLoadData", cubin, None, None, 0, None, None, 0)

    def bind(self, function: str, grid: Grid, argument: bytes) -> Launch:
        """The kernel may start before the previous one ends, so it must call `wait_for_previous_kernel`."""
        api, gpu = cuda.bindings("driver"), current_gpu_properties()
        (kernel,) = _call("cuLibraryGetKernel", self._library, function.encode())
        if grid.shared_bytes:
            (device,) = _call("cuDeviceGet", cuda.cupy().cuda.Device().id)
            limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuKernelSetAttribute", limit, gpu.shared_bytes - MAX_STATIC_SHARED_BYTES, kernel, device)
        config = api.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = (*grid.blocks, 1, 1)[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = (*grid.threads, 1, 1)[:3]
        config.sharedMemBytes = grid.shared_bytes
        if gpu.capability >= 90:
            config.attrs, config.numAttrs = [_dependent_launch()], 1
        handle, arguments = api.CUfunction(int(kernel)), (ctypes.c_char_p * 1)(argument)

        def run() -> None:
            config.hStream = _stream()
            _call("cuLaunchKernelEx", config, handle, arguments, 0)

        return run


def capture_dependencies() -> list[Any]:
    """The nodes of the graph being captured that the next launch would wait for."""
    _status, _id, _graph, nodes, *_ = _call("cuStreamGetCaptureInfo", _stream())
    return nodes


def set_capture_dependencies(nodes: Sequence[Any]) -> None:
    api = cuda.bindings("driver")
    edge_data = [None] if api.CUDA_VERSION >= 13000 else []  # CUDA 13 added this argument.
    replace = api.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
    _call("cuStreamUpdateCaptureDependencies", _stream(), nodes, *edge_data, len(nodes), replace)


def record_event(event: Any, capturing: bool) -> None:
    """Record a CuPy event. In a capture it is external: a node of the graph, which each replay records again."""
    flags = cuda.bindings("driver").CUevent_record_flags
    flag = flags.CU_EVENT_RECORD_EXTERNAL if capturing else flags.CU_EVENT_RECORD_DEFAULT
    _call("cuEventRecordWithFlags", event.ptr, _stream(), flag)


def current_gpu_properties() -> Gpu:
    return _properties(cuda.cupy().cuda.Device().id)


@functools.cache
def _properties(gpu: int) -> Gpu:
    found = cuda.cupy().cuda.runtime.getDeviceProperties(gpu)
    capability = 10 * found["major"] + found["minor"]
    return Gpu(found["name"].decode(), capability, found["multiProcessorCount"], found["sharedMemPerBlockOptin"])


@functools.cache
def _dependent_launch() -> Any:
    api = cuda.bindings("driver")
    attribute = api.CUlaunchAttribute()
    attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


def _stream() -> int:
    return cuda.cupy().cuda.get_current_stream().ptr


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = getattr(cuda.bindings("driver"), name)(*arguments)
    if status:
        _, text = cuda.bindings("driver").cuGetErrorString(status)
        raise DeviceError(f"{name} failed: {(text or b'').decode()}")
    return results

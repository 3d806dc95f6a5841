"""The active GPU's probes: square matmuls in cuBLAS, and copies."""

import functools
from collections.abc import Iterator
from ctypes import byref, c_double, c_float, c_void_p

import numpy as np

from caffe_cli.devices.probes import Probe
from caffe_core import CPU, Array, Device, SyncedMemory, caffe_gpu_memcpy, cuda
from caffe_prototxt.errors import DeviceError

# cudaDataType and cublasComputeType_t. The 16-bit types are summed in float32.
_TYPES = {"fp32": (0, 68), "tf32": (0, 77), "bf16": (14, 68), "fp16": (2, 68), "fp64": (1, 70)}
_DEFAULT_ALGORITHM = -1
_TRANSFER_BYTES = 64 << 20


def arithmetic(precision: str) -> Iterator[Probe]:
    handle = c_void_p()
    _call("cublasCreate_v2", byref(handle))
    try:
        _call("cublasSetStream_v2", handle, cuda.current_stream())
        for size in (1024, 2048, 4096, 8192):
            a = _random_square(size, precision)
            yield Probe(functools.partial(_multiply, handle, precision, a, a.copy(), a.copy()), 2 * size**3)
    finally:
        _call("cublasDestroy_v2", handle)


def traffic(size: int) -> Probe:
    source, target = cuda.cupy().ones((2, size // 8), np.float32)
    return Probe(functools.partial(caffe_gpu_memcpy, source, target), size)


def eviction_bytes() -> int:
    return 4 * cuda.cupy().cuda.Device().attributes["L2CacheSize"]


def transfers(device: Device) -> tuple[Probe, Probe]:
    """To the GPU and back, with the pinned memory that blobs use."""
    memory = SyncedMemory(_TRANSFER_BYTES)
    host, gpu = memory.on(CPU), memory.on(device)
    up, down = (Probe(functools.partial(caffe_gpu_memcpy, *ends), memory.size) for ends in ((host, gpu), (gpu, host)))
    return up, down


def _random_square(size: int, precision: str) -> Array:
    """Zeros would draw less power, and so run at a higher clock, than a net's values do."""
    values = cuda.cupy().random.default_rng(0).standard_normal((size, size), dtype=np.float32)
    if precision == "bf16":  # A bf16 is the upper half of a float32.
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype({"fp16": np.float16, "fp64": np.float64}.get(precision, np.float32))


def _multiply(handle: c_void_p, precision: str, a: Array, b: Array, c: Array) -> None:
    (kind, compute), size = _TYPES[precision], len(c)
    one, zero = (byref(c_double(value) if precision == "fp64" else c_float(value)) for value in (1, 0))
    left, right, result = ((cuda.pointer(array), kind, size) for array in (a, b, c))
    operands = one, *left, *right, zero, *result
    _call("cublasGemmEx", handle, 1, 0, size, size, size, *operands, compute, _DEFAULT_ALGORITHM)


def _call(name: str, *arguments: object) -> None:
    if status := getattr(cuda.library("cublas"), name)(*arguments):
        raise DeviceError(f"{name} failed with status {status}")

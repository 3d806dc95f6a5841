"""cuBLAS's GEMM, called directly because CuPy's matmul cannot be captured in a CUDA graph."""

import ctypes
import functools
import threading
from ctypes import byref, c_double, c_float, c_longlong, c_size_t, c_void_p

import numpy as np

from caffe_core import cuda
from caffe_core.device import Array, Device, device_of
from caffe_prototxt.errors import DeviceError

_R_32F, _R_64F = 0, 1  # cudaDataType
_COMPUTE = {"fp32": 68, "fp64": 70, "bf16": 75, "tf32": 77}  # cublasComputeType_t
_DEFAULT_ALGORITHM = -1
_MIN_WORKSPACE, _MAX_WORKSPACE = 1 << 20, 32 << 20  # bytes; cuBLAS recommends the most for the largest GPUs

_lock = threading.Lock()  # A handle has one stream at a time.


def gemm(
    trans_a: bool,
    trans_b: bool,
    alpha: float,
    a: Array,
    b: Array,
    beta: float,
    c: Array,
    precision: str,
    workspace: Array = None,
) -> None:
    """`caffe_gemm` on contiguous GPU arrays. A single matrix is broadcast over a batch of them.

    Calls that may overlap need separate workspaces. The default comes from CuPy's pool, which keeps streams apart.
    """
    if c.dtype == np.float64:
        kind, compute, scalar = _R_64F, _COMPUTE["fp64"], c_double
    else:
        kind, compute, scalar = _R_32F, _COMPUTE[precision], c_float  # type: ignore[assignment]

    def operand(array: Array) -> tuple[c_void_p, int, int, c_longlong]:
        stride = array.shape[-2] * array.shape[-1] if array.ndim == 3 else 0
        return cuda.pointer(array), kind, array.shape[-1], c_longlong(stride)

    rows, columns = c.shape[-2:]
    depth = a.shape[-2 if trans_a else -1]
    count = c.shape[0] if c.ndim == 3 else 1
    device = device_of(c)
    with _lock, device.active():
        handle = _handle(device)
        scratch = device.xp.empty(workspace_bytes(c), np.uint8) if workspace is None else workspace
        _call("cublasSetStream_v2", handle, cuda.current_stream())
        # Setting the stream resets the workspace, and a captured call must not allocate one.
        _call("cublasSetWorkspace_v2", handle, cuda.pointer(scratch), c_size_t(scratch.nbytes))
        # cuBLAS is column-major, so ask it for the transpose: Cᵀ = Bᵀ·Aᵀ.
        sizes = (int(trans_b), int(trans_a), columns, rows, depth)
        operands = (byref(scalar(alpha)), *operand(b), *operand(a), byref(scalar(beta)), *operand(c))
        _call("cublasGemmStridedBatchedEx", handle, *sizes, *operands, count, compute, _DEFAULT_ALGORITHM)


def workspace_bytes(c: Array) -> int:
    """Room for the partial sums of split-K."""
    return min(max(32 * c.nbytes, _MIN_WORKSPACE), _MAX_WORKSPACE)


@functools.cache
def _handle(device: Device) -> c_void_p:
    _call("cublasCreate_v2", byref(handle := c_void_p()))
    return handle


def _call(name: str, *arguments: object) -> None:
    cublas = cuda.library("cublas")
    if status := getattr(cublas, name)(*arguments):
        cublas.cublasGetStatusString.restype = ctypes.c_char_p
        raise DeviceError(f"{name} failed: {cublas.cublasGetStatusString(status).decode()}")

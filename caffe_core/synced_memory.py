"""Bytes that live on the host, on a GPU or on both, and the one function that moves them."""

import enum
import weakref

import numpy as np

from caffe_core import cuda
from caffe_core.device import CPU, Array, Device, current_device, current_gpu, device_of
from caffe_core.memory import host_zeros
from caffe_prototxt.errors import require

_ALIGNMENT = 64  # a cache line, and the widest vector


class Head(enum.Enum):
    """Which copy is up to date."""

    UNINITIALIZED = enum.auto()
    HEAD_AT_CPU = enum.auto()
    HEAD_AT_GPU = enum.auto()
    SYNCED = enum.auto()


def caffe_gpu_memcpy(source: Array, target: Array) -> None:
    """Copy the bytes of one contiguous array into another, with a GPU on either side or on both.

    A copy that involves the host is complete on return. One between GPU arrays is queued.
    """
    require(source.nbytes == target.nbytes, f"cannot copy {source.nbytes} bytes into {target.nbytes}")
    require(source.flags.c_contiguous and target.flags.c_contiguous, "a transfer needs contiguous arrays")
    sender, receiver = device_of(source), device_of(target)
    gpu = receiver if receiver.is_gpu else sender
    with gpu.active():
        runtime = cuda.cupy().cuda.runtime
        stream = cuda.cupy().cuda.get_current_stream()
        runtime.memcpyAsync(address(target), address(source), source.nbytes, runtime.memcpyDefault, stream.ptr)
        if CPU in (sender, receiver):
            stream.synchronize()


def address(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


class _Token:
    """All leases on one memory hold the same token, so one weak reference tells whether any of them is alive."""


class _Lease:
    """The NumPy `base` of a writable host array given to the user. It lives as long as any view of that array."""

    def __init__(self, array: Array, token: _Token) -> None:
        self.__array_struct__, self.token = array.__array_struct__, token  # The struct keeps the array alive.


class SyncedMemory:
    """`size` bytes, allocated as zeros on first use and copied only when the other side asks for them.

    The accessors return arrays of uint8. Ask for a `mutable_` one to write: it makes the other copy stale.
    """

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.head = Head.UNINITIALIZED
        self._host: Array = None
        self._gpu: Array = None
        self._is_pinned = False
        self._token: weakref.ref[_Token] | None = None

    def cpu_data(self) -> Array:
        return self.on(CPU)

    def gpu_data(self) -> Array:
        return self.on(current_gpu())

    def mutable_cpu_data(self) -> Array:
        return self.mutable_on(CPU)

    def mutable_gpu_data(self) -> Array:
        return self.mutable_on(current_gpu())

    def set_cpu_data(self, array: Array) -> None:
        """Use the caller's array as the host copy, without copying it."""
        require(array.nbytes == self.size, f"the array holds {array.nbytes} bytes, not {self.size}")
        require(array.flags.c_contiguous and array.flags.writeable, "the array must be contiguous and writable")
        self._host, self._is_pinned = array.reshape(-1).view(np.uint8), False
        self.head = Head.HEAD_AT_CPU

    def on(self, device: Device) -> Array:
        """The bytes on `device`, brought up to date."""
        array = self._storage(device)
        here, there = _heads(device)
        if self.head is there:
            caffe_gpu_memcpy(self._host if device.is_gpu else self._gpu, array)
            self.head = Head.SYNCED
        elif self.head is Head.UNINITIALIZED:
            self.head = here
        return array

    def mutable_on(self, device: Device) -> Array:
        self.on(device)
        return self.overwritten_on(device)

    def overwritten_on(self, device: Device) -> Array:
        """As `mutable_on`, for a caller that will write every byte that it uses: nothing is transferred."""
        array = self._storage(device)
        self.head, _ = _heads(device)
        return array

    def lease(self, array: Array) -> Array:
        """The same view of the host's bytes, for a user. `is_leased` holds while it or any view of it is alive."""
        token = (self._token and self._token()) or _Token()
        self._token = weakref.ref(token)
        return np.asarray(_Lease(array, token))

    @property
    def is_leased(self) -> bool:
        return self._token is not None and self._token() is not None

    @property
    def can_be_borrowed(self) -> bool:
        """Whether the only copy is in pinned host memory, which a GPU's kernels can read without a transfer."""
        return self._is_pinned and self._gpu is None

    def borrowed_by(self, device: Device) -> Array:
        """The pinned host bytes as a CuPy array (zero-copy memory). Kernels read it slowly, over the bus."""
        cupy = device.xp
        host = cupy.cuda.UnownedMemory(address(self._host), self.size, self._host, device.gpu)
        return cupy.ndarray(self.size, np.uint8, cupy.cuda.MemoryPointer(host, 0))

    @property
    def head_device(self) -> Device:
        """Where the bytes can be read without a transfer, preferring the GPU."""
        return device_of(self._gpu) if self.head in (Head.HEAD_AT_GPU, Head.SYNCED) else CPU

    def _storage(self, device: Device) -> Array:
        if not device.is_gpu:
            if self._host is None:
                self._is_pinned = current_device().is_gpu
                self._host = host_zeros(self.size, _pinned_zeros if self._is_pinned else _aligned_zeros)
            return self._host
        if self._gpu is None or self._gpu.device.id != device.gpu:
            with device.active():
                previous, self._gpu = self._gpu, device.xp.zeros(self.size, np.uint8)
            if previous is not None:
                caffe_gpu_memcpy(previous, self._gpu)
        return self._gpu


def _heads(device: Device) -> tuple[Head, Head]:
    """The state in which only `device` is up to date, and the one in which only the other side is."""
    return (Head.HEAD_AT_GPU, Head.HEAD_AT_CPU) if device.is_gpu else (Head.HEAD_AT_CPU, Head.HEAD_AT_GPU)


def _aligned_zeros(size: int) -> Array:
    padded = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -address(padded) % _ALIGNMENT
    return padded[start : start + size]


def _pinned_zeros(size: int) -> Array:
    with current_gpu().active():
        array = np.frombuffer(cuda.cupy().cuda.alloc_pinned_memory(max(size, 1)), np.uint8, size)
    array.fill(0)
    return array

"""Where work runs: the Device, and each thread's choice of one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from caffe_core import cuda
from caffe_core.cores import default_threads
from caffe_prototxt.errors import require

Array: TypeAlias = Any  # NumPy's or CuPy's
Shape: TypeAlias = tuple[int, ...]

MAX_THREADS = 1024


@dataclass(frozen=True)
class Device:
    """The CPU, or the GPU with this number."""

    gpu: int | None = None

    @property
    def is_gpu(self) -> bool:
        return self.gpu is not None

    @property
    def xp(self) -> Any:
        """The array module: NumPy or CuPy."""
        return cuda.cupy() if self.is_gpu else np

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the thread's CUDA device. Inside, CUDA's errors become CaffeError and NumPy warns of no NaN."""
        with np.errstate(all="ignore"):
            if self.is_gpu:
                with cuda.checked(self.gpu), cuda.cupy().cuda.Device(self.gpu):
                    yield
            else:
                yield

    def synchronize(self) -> None:
        if self.is_gpu:
            with self.active():
                cuda.cupy().cuda.get_current_stream().synchronize()


CPU = Device()


def device_of(array: Array) -> Device:
    return CPU if isinstance(array, np.ndarray | np.generic) else Device(array.device.id)


class _Mode(NamedTuple):
    on_gpu: bool
    gpu: Device


class _Settings(threading.local):
    """A thread that has not chosen a mode sees the class attribute, which is the latest choice of any thread."""

    mode = _Mode(False, Device(0))
    threads: ClassVar[int | None] = None


_settings = _Settings()


def _choose(mode: _Mode) -> None:
    _Settings.mode = _settings.mode = mode


def set_mode_cpu() -> None:
    _choose(_Mode(False, current_gpu()))


def set_mode_gpu() -> None:
    """Run on the GPU that `set_device` chose, or GPU 0. Without a usable one, raise CaffeError."""
    cuda.gpu_count()
    _choose(_Mode(True, current_gpu()))


def set_device(gpu: int) -> None:
    cuda.require_gpu(gpu)
    _choose(_Mode(_settings.mode.on_gpu, Device(gpu)))


def current_gpu() -> Device:
    return _settings.mode.gpu


def current_device() -> Device:
    on_gpu, gpu = _settings.mode
    return gpu if on_gpu else CPU


def set_threads(count: int) -> None:
    """Set how many CPU threads the kernels and NumPy's matrix products use."""
    from threadpoolctl import threadpool_limits

    require(1 <= count <= MAX_THREADS, f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    threadpool_limits(count, user_api="blas")
    _Settings.threads = count


def get_threads() -> int:
    return _Settings.threads or default_threads()

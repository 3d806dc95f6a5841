"""Timing on the clock of the device that does the work."""

import time
from typing import Any, Self

from caffe_core import cuda
from caffe_core.device import Device, current_device


class Timer:
    """CUDA events in GPU mode, the wall clock otherwise.

    Starting and stopping never wait for the GPU; reading does. Reading a running timer stops it.
    """

    def __init__(self, device: Device | None = None) -> None:
        self.device = device or current_device()
        self.running = False
        self._start: Any = None
        self._stop: Any = None

    def start(self) -> None:
        if not self.running:
            self._start, self.running = self._now(), True

    def stop(self) -> None:
        if self.running:
            self._stop, self.running = self._now(), False

    def milliseconds(self) -> float:
        self.stop()
        if self._start is None:
            return 0.0
        if not self.device.is_gpu:
            return (self._stop - self._start) * 1e3
        with self.device.active():
            self._stop.synchronize()
            return cuda.cupy().cuda.get_elapsed_time(self._start, self._stop)

    ms = property(milliseconds)  # as pycaffe has it

    def seconds(self) -> float:
        return self.milliseconds() / 1e3

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _now(self) -> Any:
        if not self.device.is_gpu:
            return time.perf_counter()
        with self.device.active():
            event = cuda.cupy().cuda.Event()
            event.record()
        return event

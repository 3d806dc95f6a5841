"""What slows a run down from outside: other programs, quotas, heat, power, and the machine's own pace."""

import contextlib
import ctypes
import functools
import math
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from caffe_cli.timing.samples import Samples
from caffe_core import Device, cuda, get_threads

SYSTEM = Path("/")  # Where these files are absent, as outside Linux, nothing is found.

_CPU_COUNTERS = {
    "its container's quota": ("sys/fs/cgroup/cpu.stat", r"nr_throttled (\d+)"),
    "heat": ("sys/devices/system/cpu/cpu[0-9]*/thermal_throttle/*_throttle_count", r"(\d+)"),
}
# NVML's clock event reasons
_GPU_REASONS = {"its power limit": 0x4 | 0x80, "heat": 0x20 | 0x40, "a hardware slowdown": 0x8}
_SECONDS_BETWEEN_GLANCES = 0.1


@dataclass
class Disturbances:
    waiting_share: float = 0  # of the threads' time, in which they were ready and had no core
    throttled_by: list[str] = field(default_factory=list)
    reference: Samples = field(default_factory=list)  # of the same small job in every run on the CPU


class Watch:
    """`found` is complete at the end of the block."""

    def __init__(self, device: Device) -> None:
        self.device, self.found = device, Disturbances()
        self._gpu = None if device.gpu is None else _nvml_handle(device.gpu)
        self._reasons, self._last_glance = 0, -math.inf
        if not device.is_gpu:
            from caffe_cli.devices.probes.cpu import reference

            self._reference = reference()

    def __enter__(self) -> Self:
        self._start, self._waited, self._counts = time.perf_counter(), _seconds_waited(), _throttle_counts()
        return self

    def glance(self) -> None:
        """Call it often, and while a GPU is busy: that keeps no record of why its clock was held down."""
        if (now := time.perf_counter()) - self._last_glance < _SECONDS_BETWEEN_GLANCES:
            return
        self._last_glance = now
        if not self.device.is_gpu:
            self.found.reference.append(self._reference())
        elif self._gpu:
            reasons = ctypes.c_ulonglong()
            cuda.library("nvml").nvmlDeviceGetCurrentClocksEventReasons(self._gpu, ctypes.byref(reasons))
            self._reasons |= reasons.value

    def __exit__(self, *exception: object) -> None:
        if self.device.is_gpu:
            self.found.throttled_by = [cause for cause, bits in _GPU_REASONS.items() if self._reasons & bits]
        else:
            waited = (_seconds_waited() - self._waited) / (time.perf_counter() - self._start)
            self.found.waiting_share = min(max(waited, 0), 1)
            self.found.throttled_by = [cause for cause, n in _throttle_counts().items() if n > self._counts[cause]]


def _seconds_waited() -> float:
    """By the average thread: in the kernel's run queue, and while a hypervisor had the core."""
    queued = _count("proc/self/task/*/schedstat", r"^\d+ (\d+)") / 1e9
    stolen = _count("proc/stat", r"^cpu +(?:\d+ ){7}(\d+)") / 100
    return queued / get_threads() + stolen / (os.cpu_count() or 1)


def _throttle_counts() -> dict[str, int]:
    return {cause: _count(*counter) for cause, counter in _CPU_COUNTERS.items()}


def _count(files: str, number: str) -> int:
    total = 0
    for path in SYSTEM.glob(files):
        with contextlib.suppress(OSError):  # A thread may have ended.
            total += sum(map(int, re.findall(number, path.read_text())))
    return total


@functools.cache
def _nvml_handle(gpu: int) -> ctypes.c_void_p | None:
    """None where the driver's management library is missing, too old or closed to this process."""
    with contextlib.suppress(RuntimeError, OSError, ValueError):
        nvml, handle, bus = cuda.library("nvml"), ctypes.c_void_p(), cuda.cupy().cuda.Device(gpu).pci_bus_id
        failed = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus.encode(), ctypes.byref(handle))
        if not failed and hasattr(nvml, "nvmlDeviceGetCurrentClocksEventReasons"):
            return handle
    return None

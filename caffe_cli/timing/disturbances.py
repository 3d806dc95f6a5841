"""Detecting what slows a run down from outside: other programs, CPU quotas, and thermal or power throttling."""

import contextlib
import functools
import math
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from caffe_cli.timing.samples import Samples
from caffe_core import Device, cores, cuda, get_threads

_SECONDS_BETWEEN_POLLS = 0.1


@dataclass
class Disturbances:
    waiting_share: float = 0  # of the threads' time, in which they were ready to run but had no core
    throttled_by: list[str] = field(default_factory=list)
    reference: Samples = field(default_factory=list)  # times of a fixed task on the CPU, to compare between runs


class Monitor:
    """Watches the machine during a `with` block. `found` is complete once the block ends."""

    def __init__(self, device: Device) -> None:
        self.device, self.found = device, Disturbances()
        self._last_poll = -math.inf
        if device.gpu is None:
            from caffe_cli.devices.probes.cpu import reference

            self._reference = reference()
        else:
            self._gpu = _nvml_handle(device.gpu)

    def __enter__(self) -> Self:
        self._start, self._waited, self._counts = time.perf_counter(), _seconds_waited(), _throttle_counts()
        return self

    def poll(self) -> None:
        """Call this often, and while the GPU is busy: NVML only tells why the clock is held down right now."""
        if (now := time.perf_counter()) - self._last_poll < _SECONDS_BETWEEN_POLLS:
            return
        self._last_poll = now
        if not self.device.is_gpu:
            self.found.reference += [self._reference()] if self._reference else []
        elif self._gpu:
            self.found.throttled_by = list(dict.fromkeys(self.found.throttled_by + _gpu_throttling(self._gpu)))

    def __exit__(self, *exception: object) -> None:
        if not self.device.is_gpu:
            waited = (_seconds_waited() - self._waited) / (time.perf_counter() - self._start)
            self.found.waiting_share = min(max(waited, 0), 1)
            self.found.throttled_by = [cause for cause, n in _throttle_counts().items() if n > self._counts[cause]]


def _seconds_waited() -> float:
    """How long the average thread has waited: in Linux's run queue, and while a hypervisor had its core."""
    queued = _total(cores.ROOT.glob("proc/self/task/*/schedstat"), r"^\d+ (\d+)") / 1e9
    stolen = _total([cores.ROOT / "proc/stat"], r"^cpu +(?:\d+ ){7}(\d+)") / 100
    return queued / get_threads() + stolen / (os.cpu_count() or 1)


def _throttle_counts() -> dict[str, int]:
    """How often the CPU has been throttled so far, by cause."""
    quota = _total((cores.ROOT / group / "cpu.stat" for group in cores.cpu_groups()), r"nr_throttled (\d+)")
    heat = _total(cores.ROOT.glob("sys/devices/system/cpu/cpu[0-9]*/thermal_throttle/*_throttle_count"), r"(\d+)")
    return {"its container's quota": quota, "heat": heat}


def _total(files: Iterable[Path], pattern: str) -> int:
    """The sum of the numbers that `pattern` captures in the files."""
    total = 0
    for path in files:
        with contextlib.suppress(OSError):  # The system may not be Linux, or a thread may have ended.
            total += sum(map(int, re.findall(pattern, path.read_text())))
    return total


@functools.cache
def _nvml_handle(gpu: int) -> Any:
    """None if NVML is missing or closed to this process, in which case throttling goes unreported."""
    with contextlib.suppress(ImportError):
        import pynvml

        with contextlib.suppress(pynvml.NVMLError, RuntimeError):
            pynvml.nvmlInit()  # NVML numbers the GPUs differently from CUDA, so they are matched by bus address.
            return pynvml.nvmlDeviceGetHandleByPciBusId(cuda.cupy().cuda.Device(gpu).pci_bus_id)
    return None


def _gpu_throttling(handle: Any) -> list[str]:
    import pynvml as nvml

    causes = {
        "its power limit": nvml.nvmlClocksEventReasonSwPowerCap | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
        "heat": nvml.nvmlClocksEventReasonSwThermalSlowdown | nvml.nvmlClocksEventReasonHwThermalSlowdown,
        "a hardware slowdown": nvml.nvmlClocksEventReasonHwSlowdown,
    }
    try:
        reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except nvml.NVMLError:  # Old drivers and some GPUs do not support the query.
        return []
    return [cause for cause, bits in causes.items() if reasons & bits]

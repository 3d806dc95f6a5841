"""The system's clock as a C function, which any thread can read without waiting for Python."""

import ctypes
import sys
import time
from typing import NamedTuple

import numpy as np

from caffe_core.synced_memory import address

if sys.platform == "win32":
    _READ, _LEADING = ctypes.windll.kernel32.QueryPerformanceCounter, ()
    _UNITS = (time.get_clock_info("perf_counter").resolution * 1e3, 0.0)
else:
    _READ, _LEADING = ctypes.CDLL(None).clock_gettime, (time.CLOCK_MONOTONIC,)
    _UNITS = (1e3, 1e-6)  # milliseconds in each of the two numbers that it writes

_ADDRESS = ctypes.cast(_READ, ctypes.c_void_p).value or 0
_read = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(_ADDRESS)


class Reading(NamedTuple):
    """The call that notes the time."""

    function: int
    first: int
    second: int = 0

    def take(self) -> None:
        _read(self.first, self.second)


class Stopwatch:
    def __init__(self, readings: int) -> None:
        self._times = np.zeros((readings, 2), np.int64)
        self.readings = [Reading(_ADDRESS, *_LEADING, address(slot)) for slot in self._times]

    def laps(self) -> list[float]:
        """The milliseconds from each reading to the next."""
        return (np.diff(self._times, axis=0) * _UNITS).sum(axis=1).tolist()

"""The system's clock as a C function, which any thread can call without holding the GIL."""

import ctypes
import sys
import time
from typing import NamedTuple

import numpy as np

from caffe_core.synced_memory import address

if sys.platform == "win32":
    _READ, _CLOCK_ID = ctypes.windll.kernel32.QueryPerformanceCounter, ()
    _MILLISECONDS = (time.get_clock_info("perf_counter").resolution * 1e3, 0.0)
else:
    _READ, _CLOCK_ID = ctypes.CDLL(None).clock_gettime, (time.CLOCK_MONOTONIC,)
    _MILLISECONDS = (1e3, 1e-6)  # per unit of a timespec's two fields

_ADDRESS = ctypes.cast(_READ, ctypes.c_void_p).value or 0
_read = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(_ADDRESS)


class Timestamp(NamedTuple):
    """The clock function's address and its two arguments, one of which points to where the time is written."""

    function: int
    first: int
    second: int = 0

    def record(self) -> None:
        _read(self.first, self.second)


class Stopwatch:
    def __init__(self, count: int) -> None:
        self._times = np.zeros((count, 2), np.int64)
        self.timestamps = [Timestamp(_ADDRESS, *_CLOCK_ID, address(slot)) for slot in self._times]

    def intervals(self) -> list[float]:
        """The milliseconds from each timestamp to the next."""
        return (np.diff(self._times, axis=0) * _MILLISECONDS).sum(axis=1).tolist()

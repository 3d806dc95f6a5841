"""Sharing one device among forked workers: they compile in parallel, autotune one at a time, and are timed alone."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_MOST_WORKERS = 256
_device = multiprocessing.get_context("fork").Lock()
_workers = multiprocessing.get_context("fork").Array("i", _MOST_WORKERS)  # their process ids, and zeros


class DeviceLock:
    def __enter__(self) -> Self:
        self._is_held = False
        with _workers.get_lock():
            self._slot = _workers[:].index(0)
            _workers[self._slot] = os.getpid()
        return self

    def __exit__(self, *exception: object) -> None:
        _workers[self._slot] = 0
        if self._is_held:
            _device.release()

    def acquire(self) -> None:
        self._is_held = self._is_held or _device.acquire()

    @contextmanager
    def others_paused(self) -> Iterator[None]:
        with _workers.get_lock():  # No worker may start or finish meanwhile.
            others = set(_workers[:]) - {0, os.getpid()}
            try:
                for worker in others:
                    os.kill(worker, signal.SIGSTOP)
                yield
            finally:
                for worker in others:
                    os.kill(worker, signal.SIGCONT)

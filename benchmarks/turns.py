"""Forked workers compile side by side, but each tunes with the device to itself, and is timed with the rest stopped."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_MOST_WORKERS = 256
_device = multiprocessing.get_context("fork").Lock()
_workers = multiprocessing.get_context("fork").Array("i", _MOST_WORKERS)  # their process ids, and zeros


class Turn:
    def __enter__(self) -> Self:
        self._is_taken = False
        with _workers.get_lock():
            self._seat = _workers[:].index(0)
            _workers[self._seat] = os.getpid()
        return self

    def __exit__(self, *exception: object) -> None:
        _workers[self._seat] = 0
        if self._is_taken:
            _device.release()

    def take(self) -> None:
        self._is_taken = self._is_taken or _device.acquire()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with _workers.get_lock():  # Nobody comes or goes meanwhile.
            others = set(_workers[:]) - {0, os.getpid()}
            try:
                for worker in others:
                    os.kill(worker, signal.SIGSTOP)
                yield
            finally:
                for worker in others:
                    os.kill(worker, signal.SIGCONT)

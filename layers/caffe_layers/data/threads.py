"""Threads that are there again after a fork."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Threads(Executor):
    """A forked child has none of its parent's threads, so each process gets a pool of its own."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name = count, name
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        if (process := os.getpid()) not in self._pools:
            self._pools = {process: ThreadPoolExecutor(self._count, f"caffe-{self._name}")}
        return self._pools[process].submit(work, *arguments, **options)

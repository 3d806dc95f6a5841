"""Threads that are there again after a fork, sharing work among them, and keeping those of BLAS asleep."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import numpy as np

from caffe_core.device import MAX_THREADS, Array, device_of, get_threads

T = TypeVar("T")

_WORTH_A_THREAD = 1 << 19  # elements


class Threads(Executor):
    """A forked child has none of its parent's threads, so each process gets a pool of its own."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name = count, name
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        if (process := os.getpid()) not in self._pools:
            self._pools = {process: ThreadPoolExecutor(self._count, f"caffe-{self._name}")}
        return self._pools[process].submit(work, *arguments, **options)


def in_shares(work: Callable[[slice], None], array: Array, threads: Executor) -> None:
    """Split a host array's first axis among as many threads as it can keep busy, this one included."""
    count = 1 if device_of(array).is_gpu else min(array.size // _WORTH_A_THREAD + 1, len(array), get_threads())
    own, *shares = (slice(len(array) * each // count, len(array) * (each + 1) // count) for each in range(count))
    others = threads.map(work, shares)
    work(own)
    list(others)


_copiers = Threads(MAX_THREADS, "copy")


def copy_on_host(source: Array, target: Array, casting: Literal["same_kind", "unsafe"] = "same_kind") -> None:
    """One core alone gets only part of the memory's speed, and is slower still at touching fresh pages."""
    if target.size >= 2 * _WORTH_A_THREAD and _are_alike_and_apart(source, target):
        given, flat = source.ravel(), target.ravel()
        with contextlib.suppress(RuntimeError):  # A pool takes no more work once the main thread has ended.
            in_shares(lambda some: np.copyto(flat[some], given[some], casting), flat, _copiers)
            return
    np.copyto(target, source, casting)


def _are_alike_and_apart(source: Array, target: Array) -> bool:
    dense = source.flags.c_contiguous and target.flags.c_contiguous
    return dense and source.shape == target.shape and not np.may_share_memory(source, target)


_limiting = threading.Lock()


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def blas_on_one_thread() -> Iterator[None]:
    """The limit is the whole process's, so only one caller at a time sets it and puts it back."""
    with contextlib.ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_libraries().limit(limits=1, user_api="blas"))
        yield

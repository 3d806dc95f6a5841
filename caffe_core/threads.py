"""A thread pool that survives `fork`, splitting work on an array among its threads, and limiting BLAS's threads."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import numpy as np

from caffe_core.device import MAX_THREADS, Array, device_of, get_threads
from caffe_core.heap import HeapReserve
from caffe_core.overrides import overridden

T = TypeVar("T")

_ELEMENTS_PER_THREAD = 1 << 19


class _ThreadHeapReserve(HeapReserve, threading.local):
    """malloc gives each thread a heap of its own, so each needs its own reserve."""


_workers_heap = _ThreadHeapReserve(32 << 20)


class ThreadPool(Executor):
    """A forked child has none of its parent's threads, so each process gets a pool of its own."""

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name = count, name
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        if (process := os.getpid()) not in self._pools:
            self._pools = {process: ThreadPoolExecutor(self._count, f"caffe-{self._name}")}
        return self._pools[process].submit(_with_heap, functools.partial(work, *arguments, **options))


def _with_heap(work: Callable[[], T]) -> T:
    with _workers_heap:
        return work()


def parallel_for(work: Callable[[slice], None], array: Array, threads: Executor) -> None:
    """Call `work` on slices of the array's first axis, in parallel if the array is large and on the host."""
    count = 1 if device_of(array).is_gpu else min(array.size // _ELEMENTS_PER_THREAD + 1, len(array), get_threads())
    own, *shares = (slice(len(array) * each // count, len(array) * (each + 1) // count) for each in range(count))
    others = threads.map(work, shares)
    work(own)
    list(others)


_copiers = ThreadPool(MAX_THREADS, "copy")


def copy_on_host(source: Array, target: Array, casting: Literal["same_kind", "unsafe"] = "same_kind") -> None:
    """Large copies use several threads, since one core gets only part of the memory's bandwidth."""
    if target.size >= 2 * _ELEMENTS_PER_THREAD and _can_copy_in_slices(source, target):
        given, flat = source.ravel(), target.ravel()
        with contextlib.suppress(RuntimeError):  # A pool takes no more work once the main thread has ended.
            parallel_for(lambda some: np.copyto(flat[some], given[some], casting), flat, _copiers)
            return
    np.copyto(target, source, casting)


def _can_copy_in_slices(source: Array, target: Array) -> bool:
    dense = source.flags.c_contiguous and target.flags.c_contiguous
    return dense and source.shape == target.shape and not np.may_share_memory(source, target)


@contextlib.contextmanager
def blas_on_one_thread() -> Iterator[None]:
    """BLAS's other threads would spin after each matrix product, on the cores that the kernels need."""
    with contextlib.ExitStack() as stack:
        for library in _blas_libraries():
            stack.enter_context(overridden(library.get_num_threads, library.set_num_threads, 1))
        yield


@functools.cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers

"""Processing long lists of items in thread or process pools, and reporting the progress."""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import TypeVar

from caffe_core import get_threads
from caffe_core.heap import keep_freed_memory
from caffe_core.progress import report_progress
from caffe_prototxt.errors import CaffeError

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_BETWEEN_COUNTS = 0.1


def thread_pool() -> Executor:
    keep_freed_memory()
    return ThreadPoolExecutor(get_threads(), "caffe-worker")


def process_pool() -> Executor:
    """For long work that spends much of its time in Python, where threads would wait for the GIL."""
    return ProcessPoolExecutor(get_threads(), multiprocessing.get_context("spawn"), _start_process)


def prefetched(pool: Executor, function: Callable[[T], R], items: Iterable[T], depth: int = 0) -> Iterator[R]:
    """Like `map`, but computes ahead by `depth` items or two per worker, whichever is more. Shuts the pool down."""
    try:
        futures = (pool.submit(function, item) for item in items)
        waiting = deque(itertools.islice(futures, max(depth, 2 * get_threads())))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(itertools.islice(futures, 1))
            yield result
    except BrokenExecutor as error:
        raise CaffeError("a worker process was killed, perhaps for lack of memory") from error
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while group := list(itertools.islice(rest, size)):
        yield group


def with_progress(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and report progress such as "Image 7 of 90, about 0:12 left"."""
    start = shown = time.monotonic()
    for number, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if number == 1:  # The first item includes setup time, which would skew the estimate.
            start = now
        elif now - shown > _SECONDS_BETWEEN_COUNTS:
            shown, rest = now, ""
            if total:
                minutes, seconds = divmod(round((now - start) / (number - 1) * (total - number)), 60)
                rest = f" of {total:,}, about {minutes}:{seconds:02} left"
            report_progress(f"{what} {number:,}{rest}")


def _start_process() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    keep_freed_memory()

"""The team of threads that runs a list of launches without returning to Python.

Every thread goes through the same list. For each launch it first does its own range of tasks, which covers much
the same part of the image as in the last launch and so is in its cache. It then steals the other threads' remaining
tasks, and waits until all are done. So a thread that starts late, or never, costs only time.
"""

import ctypes
import functools
import itertools
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from caffe_core import CPU, Array, SyncedMemory, get_threads
from caffe_core.synced_memory import address
from caffe_kernels.cpu.jit.language import Longs, call, fetch_add, load_acquire, longs_at, pause
from caffe_kernels.cpu.jit.native import native_address
from caffe_kernels.encoding import encode
from caffe_kernels.jobs import ABSENT, Floats, Job
from caffe_kernels.sizes import ceil_div
from caffe_prototxt.errors import CaffeError

_KernelFunction = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
_ThreadArguments = ctypes.c_int64 * 4  # the counters' address, the thread's index, the thread count, the run's number
_COUNTER_STEP = 8  # Each counter has its own cache line, to avoid false sharing.
_MAX_SPINS = 20_000  # A waiting thread yields its core after this many pauses, some hundreds of microseconds.

_run_numbers = itertools.count(1)
_latest_run: Array = np.zeros(_COUNTER_STEP, np.int64)


class _LaunchList(NamedTuple):
    length: int
    launches: Longs  # for each launch: the kernel's address, the job's address and the number of tasks
    latest_run: Longs


def run_launches(job: _LaunchList, start: int, thread_arguments: int, scratch: Floats) -> int:
    """One thread's work from launch `start` on. Returns the launch to resume at after yielding, or else `length`.

    Each launch has a counter of finished tasks, followed by a counter of claimed tasks for each thread's range.
    """
    arguments = longs_at(thread_arguments)
    counters, thread, threads, run = longs_at(arguments[0]), arguments[1], arguments[2], arguments[3]
    if thread == 0 and threads > 1:
        job.latest_run[0] = run
    for index in range(start, job.length):
        launch, done = job.launches + 3 * index, counters + _COUNTER_STEP * (threads + 1) * index
        tasks = launch[2]
        for distance in range(threads):
            owner, finished = (thread + distance) % threads, 0
            claimed, first = done + _COUNTER_STEP * (1 + owner), ceil_div(tasks * owner, threads)
            count = ceil_div(tasks * (owner + 1), threads) - first
            while load_acquire(claimed) < count:
                task = fetch_add(claimed, 1)
                if task < count:
                    call(launch[0], launch[1], first + task, tasks, scratch)
                    finished += 1
            if finished and fetch_add(done, finished) + finished == tasks:
                break
        spins = 0
        while load_acquire(done) < tasks:
            pause()
            spins += 1
            if spins > _MAX_SPINS:
                return index
    for _ in range(_MAX_SPINS if thread else 0):  # The next run usually follows at once, and waking a worker is slow.
        if load_acquire(job.latest_run) > run:
            break
        pause()
    return job.length


@functools.cache
def can_compile() -> bool:
    """Whether the installed Numba works. Every launch needs `run_launches`, so compiling that is the test.

    The cache's key includes Numba's version, so a cached copy proves that this version has passed.
    """
    try:
        native_address(run_launches, _LaunchList(0, ABSENT, ABSENT))
    except CaffeError:
        raise
    except Exception as error:  # A change in Numba's internals can raise anything.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        effect = "so the slower plain layers run instead; upgrade caffe-py, or install an earlier Numba"
        logging.getLogger("caffe").warning("Numba cannot compile the CPU's kernels (%s), %s", cause, effect)
        return False
    return True


class NativeLaunch:
    """A compiled kernel bound to one job."""

    def __init__(self, body: Callable[..., Any], job: Job, tasks: int = 1, scratch: int = 0) -> None:
        self.job, self.tasks, self.scratch = job, tasks, scratch  # The job keeps its arrays alive.
        self.encoded = np.frombuffer(encode(job), np.int64)
        self.kernel_address, self.job_address = native_address(body, job), address(self.encoded)

    def __call__(self) -> None:
        LaunchSequence([self])()


class LaunchSequence:
    """Launches that the team runs in order, with no Python between them."""

    def __init__(self, launches: Sequence[NativeLaunch]) -> None:
        self.launches, self.runner = launches, _Runner(launches)
        self.parallel = any(launch.tasks > 1 for launch in launches)

    def __call__(self) -> None:
        threads = get_threads() if self.parallel else 1
        counters = np.zeros(len(self.launches) * (threads + 1) * _COUNTER_STEP, np.int64)
        run, keep_alive = next(_run_numbers), [self]
        for thread, inbox in enumerate(_inboxes(threads - 1), 1):
            inbox.put((self.runner, counters, thread, threads, run, keep_alive))
        try:
            self.runner.work(counters, 0, threads, run)
        except KeyboardInterrupt:
            # The workers are still writing, so this run must finish before another can start.
            self.runner.work(counters, 0, threads, run)
            raise
        keep_alive.clear()  # No task is left, so a late or spinning worker need not keep the buffers alive.


class _Runner:
    """Calls `run_launches` on any thread. It holds only the launches' addresses, and none of their arrays."""

    def __init__(self, launches: Sequence[NativeLaunch]) -> None:
        self.length, self.scratch_bytes = len(launches), 4 * max(launch.scratch for launch in launches)
        table: Array = np.array([(each.kernel_address, each.job_address, each.tasks) for each in launches], np.int64)
        self.launch = NativeLaunch(run_launches, _LaunchList(self.length, table, _latest_run))
        self.function = _KernelFunction(self.launch.kernel_address)

    def work(self, counters: Array, thread: int, threads: int, run: int, keep_alive: object = None) -> None:
        if _local.scratch.size < self.scratch_bytes:
            _local.scratch = SyncedMemory(self.scratch_bytes)
        job, scratch = self.launch.job_address, address(_local.scratch.on(CPU))
        arguments, position = _ThreadArguments(address(counters), thread, threads, run), 0
        while (position := self.function(job, position, ctypes.addressof(arguments), scratch)) < self.length:
            time.sleep(0)


class _Local(threading.local):
    def __init__(self) -> None:
        self.scratch = SyncedMemory()


_Inbox = queue.SimpleQueue[tuple[_Runner, Array, int, int, int, object]]  # the arguments of `_Runner.work`
_local = _Local()
_workers: list[_Inbox] = []
if hasattr(os, "register_at_fork"):  # Threads do not survive a fork.
    os.register_at_fork(after_in_child=_workers.clear)


def _inboxes(count: int) -> list[_Inbox]:
    """The queues of `count` worker threads, which are started on first use."""
    while len(_workers) < count:
        inbox: _Inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="caffe-kernels", daemon=True).start()
        _workers.append(inbox)
    return _workers[:count]


def _serve(inbox: _Inbox) -> None:
    while True:
        _Runner.work(*inbox.get())

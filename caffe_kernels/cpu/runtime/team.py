"""The threads that run kernels, and programs: whole lists of launches that they run without Python.

Every thread walks the same list. It does its own share of a launch's tasks, which is much the same part of the
image as in the last launch and so in its cache, then takes what is left of the others', and waits until all are done.
No thread is needed, so a late one just joins in and a missing one costs only time.
"""

import ctypes
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from caffe_core import CPU, Array, SyncedMemory, get_threads
from caffe_core.heap import keep_freed_memory
from caffe_core.synced_memory import address
from caffe_kernels.backend import Launch, Program, Task
from caffe_kernels.cpu.jit.language import Longs, acquire, call, fetch_add, longs_at, pause
from caffe_kernels.cpu.jit.native import native_address
from caffe_kernels.cpu.runtime.clock import Reading, Stopwatch
from caffe_kernels.encoding import encode
from caffe_kernels.jobs import Floats, Job
from caffe_kernels.sizes import ceil_div
from caffe_prototxt.errors import located

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
_Seat = ctypes.c_int64 * 4
_COUNTER_STEP = 8  # a cache line for each counter
_PATIENCE = 20_000  # pauses, some hundreds of microseconds, before a waiting thread offers its core

_runs = itertools.count(1)
_latest_run: Array = np.zeros(_COUNTER_STEP, np.int64)


class _Listing(NamedTuple):
    length: int
    launches: Longs  # the kernel, the job and the number of tasks of each
    latest_run: Longs


def walk(job: _Listing, start: int, seat_address: int, scratch: Floats) -> int:
    """Work from launch `start` on. Returns the launch to go on from, which is `length` at the end.

    The seat holds the address of the run's counters, this thread's number, the number of threads, and the run's.
    """
    seat = longs_at(seat_address)
    counters, thread, threads, run = longs_at(seat[0]), seat[1], seat[2], seat[3]
    if thread == 0 and threads > 1:
        job.latest_run[0] = run
    for index in range(start, job.length):
        launch, done = job.launches + 3 * index, counters + _COUNTER_STEP * (threads + 1) * index
        tasks = launch[2]
        for turn in range(threads):
            owner, finished = (thread + turn) % threads, 0
            taken, first = done + _COUNTER_STEP * (1 + owner), ceil_div(tasks * owner, threads)
            count = ceil_div(tasks * (owner + 1), threads) - first
            while acquire(taken) < count:
                task = fetch_add(taken, 1)
                if task < count:
                    call(launch[0], launch[1], first + task, tasks, scratch)
                    finished += 1
            if finished and fetch_add(done, finished) + finished == tasks:
                break
        waited = 0
        while acquire(done) < tasks:
            pause()
            waited += 1
            if waited > _PATIENCE:
                return index
    for _ in range(_PATIENCE if thread else 0):  # The next run mostly follows at once, and waking up is slow.
        if acquire(job.latest_run) > run:
            break
        pause()
    return job.length


class NativeLaunch:
    def __init__(self, body: Callable[..., Any], job: Job, tasks: int, scratch: int) -> None:
        self.job, self.scratch = job, scratch  # The job keeps its arrays alive.
        self.encoded = np.frombuffer(encode(job), np.int64)
        self.entry = (native_address(body, job), address(self.encoded), tasks)

    def __call__(self) -> None:
        _Stretch([self])()


def stamp(job: Reading, task: int, tasks: int, scratch: Floats) -> None:
    call(job.function, job.first, job.second, 0, scratch)


class _Stretch:
    """Launches with no Python between them."""

    def __init__(self, launches: Sequence[NativeLaunch]) -> None:
        self.launches, self.walker = launches, _Walker(launches)
        self.parallel = any(launch.entry[2] > 1 for launch in launches)

    def __call__(self) -> None:
        threads, run = get_threads() if self.parallel else 1, next(_runs)
        counters = np.zeros(len(self.launches) * (threads + 1) * _COUNTER_STEP, np.int64)
        in_use = [self]
        for thread, inbox in enumerate(_inboxes(threads - 1), 1):
            inbox.put((self.walker, counters, thread, threads, run, in_use))
        try:
            self.walker.work(counters, 0, threads, run)
        except KeyboardInterrupt:
            # Other threads are still writing, and must not meet the next run.
            self.walker.work(counters, 0, threads, run)
            raise
        in_use.clear()  # No task is left, so a late or spinning thread need not keep the buffers alive.


class _Walker:
    """Walks the launches by their addresses, and holds none of their arrays."""

    def __init__(self, launches: Sequence[NativeLaunch]) -> None:
        self.length, self.scratch_bytes = len(launches), 4 * max(launch.scratch for launch in launches)
        listing: Array = np.array([launch.entry for launch in launches], np.int64)
        self.launch = NativeLaunch(walk, _Listing(self.length, listing, _latest_run), 1, 0)
        self.walk = _Entry(self.launch.entry[0])

    def work(self, counters: Array, thread: int, threads: int, run: int, in_use: Sequence[_Stretch] = ()) -> None:
        if _local.scratch.size < self.scratch_bytes:
            _local.scratch = SyncedMemory(self.scratch_bytes)
        job, scratch, position = self.launch.entry[1], address(_local.scratch.on(CPU)), 0
        seat = _Seat(address(counters), thread, threads, run)
        while (position := self.walk(job, position, ctypes.addressof(seat), scratch)) < self.length:
            time.sleep(0)


class _Local(threading.local):
    def __init__(self) -> None:
        self.scratch = SyncedMemory()


_Inbox = queue.SimpleQueue[tuple[_Walker, Array, int, int, int, list[_Stretch]]]
_local = _Local()
_workers: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.clear)


def _inboxes(count: int) -> list[_Inbox]:
    while len(_workers) < count:
        inbox: _Inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="caffe-kernels", daemon=True).start()
        _workers.append(inbox)
    return _workers[:count]


def _serve(inbox: _Inbox) -> None:
    while True:
        _Walker.work(*inbox.get())


class _Program:
    def __init__(self, tasks: Sequence[Task], timed: bool) -> None:
        self.stopwatch = Stopwatch(len(tasks) + 1 if timed else 0)
        stamps = [NativeLaunch(stamp, reading, 1, 0) for reading in self.stopwatch.readings]
        items: list[Any] = stamps[:1]
        for index, task in enumerate(tasks, 1):
            items += [each if isinstance(each, NativeLaunch) else located(task.label)(each) for each in task.launches]
            items += stamps[index : index + 1]
        self.pieces: list[Launch] = []
        for native, run in itertools.groupby(items, lambda item: isinstance(item, NativeLaunch)):
            neighbours = list(run)
            if native and len(neighbours) == 1 and isinstance(neighbours[0].job, Reading):
                self.pieces.append(neighbours[0].job.take)  # Between two plain layers, Python is the quicker.
            else:
                self.pieces += [_Stretch(neighbours)] if native else neighbours

    def run(self) -> None:
        for piece in self.pieces:
            piece()

    def task_milliseconds(self) -> list[float]:
        return self.stopwatch.laps()


def program(tasks: Sequence[Task], timed: bool, debug: bool) -> Program:
    keep_freed_memory()
    return _Program(tasks, timed)

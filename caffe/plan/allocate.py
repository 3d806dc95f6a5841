"""Giving memory to a schedule's buffers, so that those which are never needed at the same time share it."""

import bisect
import math
from collections import defaultdict, deque
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from caffe.plan.buffers import Buffer, as_array
from caffe.plan.schedule import Schedule
from caffe_core import Array, Device, SyncedMemory

# A GPU runs small steps side by side, unless one must wait for the other's memory. So there, small memory is not
# reused until several other pieces have been freed after it.
_SMALL_ON_A_GPU = 8 << 20  # bytes
_REUSE_DELAY = 24
_MOST_IDLE = 16  # pieces offered as scratch, so that planning a very wide net does not take quadratic time

_size = attrgetter("size")


class Pool:
    """Hands out memory, and takes it back for later steps."""

    def __init__(self, device: Device) -> None:
        self.device, self.total_bytes = device, 0
        self.free: list[SyncedMemory] = []  # by size, and among equals the last one freed first, as it may be cached
        self.small = _SMALL_ON_A_GPU if device.is_gpu else 0
        self.delayed: deque[SyncedMemory] = deque(maxlen=_REUSE_DELAY)

    def new(self, nbytes: int) -> SyncedMemory:
        self.total_bytes += nbytes
        return SyncedMemory(nbytes)

    def take(self, nbytes: int, at_most: float = math.inf) -> SyncedMemory:
        at_most = min(at_most, self.small - 1) if nbytes < self.small else at_most
        for index in range(bisect.bisect_left(self.free, nbytes, key=_size), len(self.free)):
            if self.free[index].size <= at_most and self.free[index] not in self.delayed:
                return self.free.pop(index)
        return self.new(nbytes)

    def give_back(self, memory: SyncedMemory) -> None:
        bisect.insort_left(self.free, memory, key=_size)
        if memory.size < self.small:
            self.delayed.append(memory)


class Spare(NamedTuple):
    """What one turn of the schedule leaves for scratch."""

    idle: list[SyncedMemory]  # the largest pieces that no tensor uses during the turn, by size
    follows_all: bool  # Its input depends on all the earlier steps, so none of those can still be running.


def allocate(schedule: Schedule, pool: Pool) -> list[Spare]:
    """Fill in each buffer's memory."""
    starting, ending = defaultdict[float, list[Buffer]](list), defaultdict[float, list[Buffer]](list)
    for buffer in dict.fromkeys(view.buffer for views in schedule.views.values() for view in views.values()):
        starting[buffer.start].append(buffer)
        ending[buffer.end].append(buffer)
    for buffer in starting[-math.inf]:
        if not buffer.memory.size:  # The rest lie in the net's own blobs.
            buffer.memory = pool.new(buffer.nbytes)
    # A CPU fetches each cache line before writing it, so a sum is cheaper in the addend that it has just read.
    addends = {} if pool.device.is_gpu else schedule.sums_in_place()
    overwritten = set(addends.values())
    spares, live, first_uses = [], 0, dict[SyncedMemory, int]()
    for turn in range(len(schedule.turns)):
        if follows_all := live <= 1:
            pool.delayed.clear()
        for buffer in starting[turn]:
            if buffer in addends:
                buffer.memory = addends[buffer].memory
                continue
            # A buffer that is never freed must not keep much larger memory from those that need it.
            buffer.memory = pool.take(buffer.nbytes, 1.1 * buffer.nbytes if buffer.end == math.inf else math.inf)
            if buffer.end < math.inf:
                first_uses.setdefault(buffer.memory, turn)
        spares.append(Spare(pool.free[-_MOST_IDLE:], follows_all))
        for buffer in ending[turn]:
            if buffer not in overwritten:
                pool.give_back(buffer.memory)
        live += len(starting[turn]) - len(ending[turn])
    for memory in sorted(first_uses, key=_size)[-_MOST_IDLE:]:
        for spare in spares[: first_uses[memory]]:
            bisect.insort(spare.idle, memory, key=_size)
    return spares


class KernelMemory:
    """The `Memory` from which binders take what they need besides their bottoms and tops."""

    def __init__(self, device: Device) -> None:
        self.device, self.pool = device, Pool(device)
        self._idle: list[SyncedMemory] = []
        self._taken: list[SyncedMemory] = []
        self._workspace: Array = None

    def begin_turn(self, spare: Spare) -> None:
        """The last turn's scratch is free again, and this turn's may lie in memory that no tensor is using."""
        while self._taken:
            self.pool.give_back(self._taken.pop())
        if spare.follows_all:
            self.pool.delayed.clear()
        self._idle, self._workspace = list(spare.idle), None

    def keep(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        dtype = np.dtype(dtype)
        return as_array(self.pool.new(math.prod(shape) * dtype.itemsize), self.device, shape, dtype)

    def scratch(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        dtype = np.dtype(dtype)
        nbytes = math.prod(shape) * dtype.itemsize
        index = bisect.bisect_left(self._idle, nbytes, key=_size)
        if nbytes >= self.pool.small and index < len(self._idle):
            return as_array(self._idle.pop(index), self.device, shape, dtype)
        self._taken.append(self.pool.take(nbytes))
        return as_array(self._taken[-1], self.device, shape, dtype)

    def workspace(self, size: int) -> Array:
        if self._workspace is None or self._workspace.size < size:
            self._workspace = self.scratch(size, dtype=np.uint8)
        return self._workspace

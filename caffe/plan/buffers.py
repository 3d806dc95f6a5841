"""A plan's memory. Steps are bound in the order in which they run, so a buffer is free after its last reader."""

import bisect
import dataclasses
import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from caffe_core import Array, Device, Shape, SyncedMemory, caffe_copy
from caffe_core.precision import BFLOAT16
from caffe_kernels.binders.base import Layout

_SMALL_ON_A_GPU, _RESTING = 8 << 20, 24  # bytes, and buffers


@dataclass(frozen=True)
class Tensor:
    """A blob's data or diff inside a plan."""

    memory: SyncedMemory
    shape: Shape  # in NCHW order, whatever the layout
    dtype: np.dtype[np.generic]
    layout: Layout
    start: int = 0  # Channels-last memory may hold other channels too: so many before its own,
    spacing: int = 0  # and so many in all.

    def array(self, device: Device, layout: Layout | None = None) -> Array:
        """Shaped as it lies in memory. Another layout may be named where both are the same order."""
        shape = (layout or self.layout).arrange(self.shape)
        whole = (*shape[:-1], self.spacing) if self.spacing else shape
        array = self.memory.on(device)[: math.prod(whole) * self.dtype.itemsize].view(self.dtype).reshape(whole)
        return array[..., self.start : self.start + shape[-1]] if self.spacing else array

    def copy(self, device: Device) -> "Tensor":
        copy = dataclasses.replace(self, memory=SyncedMemory(self.array(device).nbytes))
        caffe_copy(self.array(device), copy.array(device))
        return copy

    def nchw(self, device: Device) -> Array:
        array = self.array(device)
        if self.dtype == BFLOAT16:
            array = (array.astype(np.uint32) << 16).view(np.float32)
        return device.xp.moveaxis(array, -1, 1) if self.layout is Layout.CHANNELS_LAST and array.ndim > 2 else array


class Buffers:
    """Hands out SyncedMemory, and takes it back for later steps. It is the kernels' `Memory` too."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.total_bytes = 0
        self._free: list[SyncedMemory] = []  # by size
        self._holders: Counter[SyncedMemory] = Counter()
        self._scratch: list[SyncedMemory] = []
        self._workspace: Array = None
        # A GPU runs small steps side by side, unless one must wait for the other's buffer.
        self._small = _SMALL_ON_A_GPU if device.is_gpu else 0
        self._resting: deque[SyncedMemory] = deque(maxlen=_RESTING)

    def fresh(self, size: int) -> SyncedMemory:
        """Zeros that nothing else will ever write."""
        self.total_bytes += size
        memory = SyncedMemory(size)
        self.hold(memory)
        return memory

    def take(self, size: int, for_good: bool = False) -> SyncedMemory:
        """What is taken `for_good` must not keep a much larger buffer from those that need it."""
        # Among equals, the last one freed comes first: it is the likeliest to be in the cache.
        index = bisect.bisect_left(self._free, size, key=_size)
        while index < len(self._free) and self._free[index] in self._resting:
            index += 1
        found = self._free[index].size if index < len(self._free) else None
        if found is None or size < self._small <= found or (for_good and found > 1.1 * size):
            return self.fresh(size)
        self.hold(memory := self._free.pop(index))
        return memory

    def hold(self, memory: SyncedMemory) -> None:
        self._holders[memory] += 1

    def has_one_holder(self, memory: SyncedMemory) -> bool:
        return self._holders[memory] == 1

    def release(self, memory: SyncedMemory) -> None:
        self._holders[memory] -= 1
        if not self._holders[memory]:
            bisect.insort_left(self._free, memory, key=_size)
            if memory.size < self._small:
                self._resting.append(memory)

    def end_rest(self) -> None:
        """Later steps must wait for all the earlier ones anyway."""
        self._resting.clear()

    def retire_free(self) -> None:
        self._free.clear()

    def keep(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        return self._array(self.fresh, shape, np.dtype(dtype))[1]

    def scratch(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        memory, array = self._array(self.take, shape, np.dtype(dtype))
        self._scratch.append(memory)
        return array

    def workspace(self, size: int) -> Array:
        if self._workspace is None or self._workspace.size < size:
            self._workspace = self.scratch(size, dtype=np.uint8)
        return self._workspace

    def release_scratch(self) -> None:
        self._workspace = None
        while self._scratch:
            self.release(self._scratch.pop())

    def _array(
        self, get: Callable[[int], SyncedMemory], shape: Shape, dtype: np.dtype[np.generic]
    ) -> tuple[SyncedMemory, Array]:
        memory = get(math.prod(shape) * dtype.itemsize)
        return memory, Tensor(memory, shape, dtype, Layout.NCHW).array(self.device)


def _size(memory: SyncedMemory) -> int:
    return memory.size

"""Has glibc's malloc reuse the memory of NumPy's temporary arrays.

By default it returns large freed blocks to the system, and faulting them in again can triple a plain layer's time.
"""

import contextlib
import sys

import numpy as np

_BLOCK_BYTES = 120 << 10  # below malloc's lowest mmap threshold, so such a block always comes from the heap
_RUNS_BETWEEN_CHECKS = 16
_MANY_FAULTS = 64


def keep_freed_memory() -> None:
    """Freeing a block this large raises malloc's thresholds for good, so only our own programs may call this."""
    np.empty(31 << 20, np.uint8)


class HeapReserve:
    """A context for work that repeats. If the work keeps causing page faults, it gets `size` free bytes of heap.

    No setting of malloc changes. A block that we hold above the free space keeps malloc from returning that space to
    the system, and malloc maps no new memory while a request fits into the heap.
    """

    def __init__(self, size: int) -> None:
        self._size, self._runs = size, 0

    def __enter__(self) -> None:
        self._runs += 1  # A first run always faults, so the checks start with the second.
        self._faults_before = _page_faults() if self._runs % _RUNS_BETWEEN_CHECKS == 2 else None

    def __exit__(self, *exception: object) -> None:
        if self._faults_before is not None and _page_faults() - self._faults_before > _MANY_FAULTS:
            with contextlib.suppress(MemoryError):
                blocks = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(self._size // _BLOCK_BYTES)]
                self._top_block = blocks[-1]


def _page_faults() -> int:
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt

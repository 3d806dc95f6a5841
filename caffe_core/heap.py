"""Having the C library reuse the memory of temporary arrays."""

import functools

import numpy as np

_LARGEST_REUSED_BLOCK = 31 << 20  # bytes


@functools.cache
def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps smaller ones for reuse.

    Until then each temporary is mapped and faulted in afresh, which can triple a plain layer's time.
    """
    np.empty(_LARGEST_REUSED_BLOCK, np.uint8)

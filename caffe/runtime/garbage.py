"""Keeping Python's garbage collector from work that cannot pay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """For making many objects that all stay alive, which the collector would visit again each time that they grow."""
    was_enabled = gc.isenabled()
    if was_enabled:  # Otherwise another thread's pause may end first, and nobody would enable it again.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

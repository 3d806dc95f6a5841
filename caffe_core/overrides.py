"""Temporary changes to settings of the whole process, which belongs to the program that imported caffe."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator

_NEVER = 2**31 - 2  # a threshold for garbage collection that is never reached, and that no other program would choose
_restorers: set[Callable[[], None]] = set()  # one for each override that is in force


@contextlib.contextmanager
def overridden(read: Callable[[], int], write: Callable[[int], None], value: int) -> Iterator[None]:
    """The original comes back unless the program has chosen a third value meanwhile. Threads may overlap."""
    original = read()

    def restore() -> None:
        if read() == value != original:  # If the original is `value`, an overlapping override will restore it.
            write(original)
        _restorers.discard(restore)

    try:
        _restorers.add(restore)
        if original != value:
            write(value)
        yield
    finally:
        restore()


if hasattr(os, "register_at_fork"):  # A child lacks the threads that would have ended their overrides.
    os.register_at_fork(after_in_child=lambda: [restore() for restore in list(_restorers)])


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """For making many objects that all stay alive, which the garbage collector would scan again and again.

    It raises the threshold, since after `gc.disable` it could not tell whether the program had called that too.
    """
    with overridden(lambda: gc.get_threshold()[0], gc.set_threshold, _NEVER):
        yield

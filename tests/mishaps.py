"""A full disk and Ctrl-C, at chosen moments."""

import gc
import itertools
import signal
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def files_limited_to(size):
    """A write past this size fails, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def interruptions(action, within):
    """Runs `action` again and again, with Ctrl-C at one call after another of the functions in files named `within`.

    Yields after each run, which must have ended in KeyboardInterrupt.
    """
    for moment in itertools.count():
        calls = itertools.count()

        def trace(frame, event, argument, calls=calls, moment=moment):
            if frame.f_code.co_filename.endswith(within) and next(calls) == moment:
                signal.raise_signal(signal.SIGINT)

        earlier = sys.gettrace()
        gc.disable()  # Other tests' garbage has finalizers of its own.
        sys.settrace(trace)
        try:
            action()
        except KeyboardInterrupt:
            pass
        else:
            assert 0 < next(calls) <= moment, "Ctrl-C was swallowed, or never pressed"
            return
        finally:
            sys.settrace(earlier)
            gc.enable()
        yield

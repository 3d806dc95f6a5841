"""Making Ctrl-C wait until it is safe."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def uninterrupted() -> Iterator[Callable[[], None]]:
    """Python's handlers of SIGINT and SIGTERM run only after the block, or when it calls the function given.

    All work with h5py needs this, until its objects are freed: it swallows a KeyboardInterrupt in its callbacks.
    """
    in_main = threading.current_thread() is threading.main_thread()  # No other thread runs handlers.
    current = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main}
    handlers = {int(number): handler for number, handler in current.items() if callable(handler)}
    pending: list[int] = []

    def handle_pending() -> None:
        while pending:
            handlers[pending[0]](pending.pop(0), None)

    with ExitStack() as stack:
        stack.callback(handle_pending)
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, handler)
            signal.signal(number, lambda received, frame: pending.append(received))
        yield handle_pending

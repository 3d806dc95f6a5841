"""Writing to the terminal: escaping names, and showing progress and warnings."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from caffe_prototxt.strings import printable as printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status

_PIPED_WIDTH = 120
_SECONDS_BETWEEN_LINES = 5  # of progress, when standard error is a file or a pipe


def console(stderr: bool = False) -> "Console":
    """A rich Console that prints text as it is, without reading markup or emoji codes in it."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


class _Reporter(logging.Handler):
    """Prints each distinct warning once. Progress goes to the `status` line if there is one."""

    def __init__(self, errors: "Console", status: "Status | None") -> None:
        super().__init__()
        self.errors, self.status = errors, status
        self.warned: set[str] = set()
        self.last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        from rich.text import Text

        message = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            if message not in self.warned:
                self.warned.add(message)
                self.errors.print(f"warning: {message}", soft_wrap=True)
        elif self.status:
            self.status.update(Text(message, no_wrap=True, overflow="ellipsis"))
        elif time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            self.errors.print(message, soft_wrap=True)


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show the library's progress and warnings on standard error."""
    errors, logger = console(stderr=True), logging.getLogger("caffe")
    with ExitStack() as stack:
        reporter = _Reporter(errors, stack.enter_context(errors.status("Loading")) if errors.is_terminal else None)
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, reporter)
        logger.setLevel(logging.INFO)
        logger.addHandler(reporter)
        yield

"""Text on its way to a terminal, and the progress line."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_PIPED_WIDTH = 120
_SECONDS_BETWEEN_LINES = 5  # of progress, where they cannot replace each other


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def console(stderr: bool = False) -> "Console":
    """It takes no text for markup."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


class _Reporter(logging.Handler):
    def __init__(self, show_progress: Callable[[str], None], show_warning: Callable[[str], None]) -> None:
        super().__init__()
        self.show_progress, self.show_warning, self.warned = show_progress, show_warning, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        message = printable(record.getMessage())
        if record.levelno < logging.WARNING:
            self.show_progress(message)
        elif message not in self.warned:
            self.warned.add(message)
            self.show_warning(f"warning: {message}")


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show the library's progress and warnings on standard error."""
    from rich.text import Text

    errors, logger, last_line = console(stderr=True), logging.getLogger("caffe"), time.monotonic()
    with ExitStack() as stack:
        status = stack.enter_context(errors.status("Loading")) if errors.is_terminal else None

        def show_progress(message: str) -> None:
            nonlocal last_line
            if status:
                status.update(Text(message, no_wrap=True, overflow="ellipsis"))
            elif time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                errors.print(message, soft_wrap=True)

        reporter = _Reporter(show_progress, lambda message: errors.print(message, soft_wrap=True))
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, reporter)
        logger.setLevel(logging.INFO)
        logger.addHandler(reporter)
        yield

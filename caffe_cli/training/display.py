"""A long run on standard error: a progress bar and short lines for a terminal, Caffe's log for a pipe."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from caffe.solvers.log import LINES, LOG, LineFormat
from caffe_cli.terminal import console
from caffe_prototxt.errors import located


class _LogFile(logging.FileHandler):
    """If the file cannot be written, as on a full disk, this warns once and lets the run go on without it."""

    def handleError(self, record: logging.LogRecord) -> None:
        self.setLevel(logging.CRITICAL + 1)
        cause = getattr(error := sys.exception(), "strerror", error)
        LOG.warning("%s: %s; the rest of the log goes only to standard error", self.baseFilename, cause)

    def close(self) -> None:
        with suppress(OSError):  # Closing repeats a write that failed.
            super().close()


@contextmanager
def log_shown(folder: str | None = None) -> Iterator[None]:
    """Add the library's warnings to the solver's log, and also write that log to a new file in `folder`."""
    with ExitStack() as stack:

        def attach(handler: logging.Handler, logger: logging.Logger) -> None:
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)

        stack.callback(LINES.setFormatter, LINES.formatter)
        LINES.setFormatter(LineFormat(bare=sys.stderr.isatty()))
        attach(LINES, logging.getLogger("caffe"))
        if folder:
            with located(folder):
                Path(folder).mkdir(parents=True, exist_ok=True)
                path = Path(folder, f"caffe.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}")
                file = stack.enter_context(closing(_LogFile(path, encoding="utf-8")))
            file.setFormatter(LineFormat())
            attach(file, LOG)
            attach(file, logging.getLogger("caffe"))
        yield


@contextmanager
def progress_bar(done: int, total: int, wanted: bool = True) -> Iterator[Callable[[int, float], None]]:
    """Yields a function to call with the number of iterations done and the loss."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, loss: None
        return
    from rich import progress

    columns = (progress.MofNCompleteColumn(), progress.BarColumn(None), "{task.fields[loss]}")
    left = (progress.TimeRemainingColumn(), "left")
    with progress.Progress(*columns, *left, console=console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=done, loss="starting")
        yield lambda done, loss: bar.update(task, completed=done, loss=f"loss {loss:<9.4g}")

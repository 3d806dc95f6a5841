"""A long run on standard error: a progress bar and short lines for a terminal, Caffe's log for a pipe."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from caffe.solvers.log import LINES, LOG, LineFormat
from caffe_cli.terminal import console
from caffe_prototxt.errors import located


@contextmanager
def log_shown(folder: str | None = None) -> Iterator[None]:
    """The library's warnings join the log, which also goes to a new file in `folder`."""
    handlers: list[logging.Handler] = [LINES]
    with ExitStack() as stack:
        if folder:
            with located(folder):
                Path(folder).mkdir(parents=True, exist_ok=True)
                file = Path(folder, f"caffe.log.INFO.{time.strftime('%Y%m%d-%H%M%S')}.{os.getpid()}")
                handlers.append(logging.FileHandler(file, encoding="utf-8"))
            handlers[-1].setFormatter(LineFormat())
            stack.callback(handlers[-1].close)
            stack.callback(LOG.removeHandler, handlers[-1])
            LOG.addHandler(handlers[-1])
        stack.callback(LINES.setFormatter, LINES.formatter)
        LINES.setFormatter(LineFormat(bare=sys.stderr.isatty()))
        for handler in handlers:
            stack.callback(logging.getLogger("caffe").removeHandler, handler)
            logging.getLogger("caffe").addHandler(handler)
        yield


@contextmanager
def progress_bar(done: int, total: int, wanted: bool = True) -> Iterator[Callable[[int, float], None]]:
    """Gives a function to call with the number done and the loss."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, loss: None
        return
    from rich import progress

    columns = (progress.MofNCompleteColumn(), progress.BarColumn(None), "{task.fields[loss]}")
    left = (progress.TimeRemainingColumn(), "left")
    with progress.Progress(*columns, *left, console=console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total, completed=done, loss="starting")
        yield lambda done, loss: bar.update(task, completed=done, loss=f"loss {loss:<9.4g}")

"""Training's log, in the words and the line format that Caffe's log parsers read."""

import contextlib
import datetime
import logging
import os
import sys
from collections.abc import Iterator, Mapping

from caffe_core import Array

LOG = logging.getLogger("caffe.solver")


class LineFormat(logging.Formatter):
    def __init__(self, bare: bool = False) -> None:
        """A `bare` line has no level, time and place."""
        super().__init__()
        self.bare = bare

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created)
        head = f"{record.levelname[0]}{moment:%m%d %H:%M:%S.%f} {record.process:5} {record.filename}:{record.lineno}] "
        # Names come from files, and must not send control codes to a terminal or forge a log line.
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in record.getMessage())
        return ("" if self.bare else head) + "warning: " * (record.levelno == logging.WARNING) + text


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each line, since a progress bar or a notebook may have replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # Ctrl-C also ends a `tee`, and the snapshot is still to be written.
            sys.stderr.write(self.format(record) + "\n")


LINES = _StandardError()
LINES.setFormatter(LineFormat())
if LOG.propagate and not LOG.handlers:  # What the program has already set for this logger stays as it is.
    LOG.addHandler(LINES)
    LOG.propagate = False
_MIN_LEVEL = os.getenv("GLOG_minloglevel", "")  # noqa: SIM112 - Scripts quieten Caffe with this variable.
LOG.setLevel(LOG.level or {"1": "WARNING", "2": "ERROR", "3": "CRITICAL"}.get(_MIN_LEVEL, "INFO"))


def output_lines(outputs: Mapping[str, Array], loss_weights: Mapping[str, float]) -> Iterator[str]:
    """A line of the log for each element of each output."""
    for name, array in outputs.items():
        weight = loss_weights.get(name)
        for value in array.ravel().tolist():
            yield f"{name} = {value:g}" + (f" (* {weight:g} = {weight * value:g} loss)" if weight else "")


def log_outputs(kind: str, outputs: Mapping[str, Array], loss_weights: Mapping[str, float]) -> None:
    for index, line in enumerate(output_lines(outputs, loss_weights)):
        LOG.info("    %s net output #%d: %s", kind, index, line)

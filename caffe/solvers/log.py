"""Training's log, in the words and the line format that Caffe's log parsers read."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping

from caffe_core import Array

LOG = logging.getLogger("caffe.solver")


class LogLines(logging.Handler):
    """Writes to the standard error of the moment, which a progress bar or a notebook may have replaced."""

    bare = False  # without the level, the time and the place

    def emit(self, record: logging.LogRecord) -> None:
        moment = time.strftime("%m%d %H:%M:%S", time.localtime(record.created)) + f"{record.created % 1:.6f}"[1:]
        head = f"{record.levelname[0]}{moment} {record.process:5} {record.filename}:{record.lineno}] "
        # Names come from files, and must neither steer a terminal nor forge a line.
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in record.getMessage())
        sys.stderr.write(f"{'' if self.bare else head}{'warning: ' * (record.levelno == logging.WARNING)}{text}\n")


LINES = LogLines()
LOG.addHandler(LINES)
LOG.propagate = False
_QUIETNESS = os.getenv("GLOG_minloglevel", "")  # noqa: SIM112 - Scripts quieten Caffe with this variable.
LOG.setLevel({"1": logging.WARNING, "2": logging.ERROR, "3": logging.CRITICAL}.get(_QUIETNESS, logging.INFO))


def output_lines(outputs: Mapping[str, Array], loss_weights: Mapping[str, float]) -> Iterator[str]:
    """One for each element of each output."""
    for name, array in outputs.items():
        weight = loss_weights.get(name)
        for value in array.ravel().tolist():
            yield f"{name} = {value:g}" + (f" (* {weight:g} = {weight * value:g} loss)" if weight else "")


def log_outputs(kind: str, outputs: Mapping[str, Array], loss_weights: Mapping[str, float]) -> None:
    for index, line in enumerate(output_lines(outputs, loss_weights)):
        LOG.info("    %s net output #%d: %s", kind, index, line)

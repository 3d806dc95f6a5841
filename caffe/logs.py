"""pycaffe's way to Caffe's log, which here is Python's logger `caffe`."""

import logging

from caffe_core.progress import PROGRESS

_LOGGER = logging.getLogger("caffe")
_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)  # by glog's numbers


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log from this level on: 0 is everything, 1 warnings, 2 errors. With `stderr`, see that it is shown."""
    _LOGGER.setLevel(_LEVELS[min(level, len(_LEVELS) - 1)])
    PROGRESS.setLevel(logging.WARNING)
    if stderr and not _LOGGER.hasHandlers():
        _LOGGER.addHandler(logging.StreamHandler())


def log(message: str) -> None:
    _LOGGER.info(message)

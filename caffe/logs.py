"""pycaffe's `init_log` and `log`. They use the solvers' logger, and import it late so that `import caffe` is quick."""

import logging

_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)  # by glog's numbers


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log from this level on: 0 is everything, 1 warnings, 2 errors. Without `stderr`, to Python's root logger."""
    from caffe.solvers.log import LINES, LOG

    LOG.setLevel(_LEVELS[min(level, len(_LEVELS) - 1)])
    (LOG.addHandler if stderr else LOG.removeHandler)(LINES)
    LOG.propagate = not stderr


def log(message: str) -> None:
    from caffe.solvers.log import LOG

    LOG.info(message, stacklevel=2)

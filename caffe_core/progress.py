"""Word of long work, for whoever cares to show it: a logger that is silent by default."""

import logging

PROGRESS = logging.getLogger("caffe.progress")


def report_progress(activity: str) -> None:
    PROGRESS.info(activity)

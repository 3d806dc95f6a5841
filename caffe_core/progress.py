"""Reports slow work, such as compiling kernels, to a logger that is silent unless the program turns it on."""

import logging


def report_progress(activity: str) -> None:
    logging.getLogger("caffe.progress").info(activity)

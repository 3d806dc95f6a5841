"""From the requests of `time` to a report for each."""

import gc
from collections.abc import Sequence
from typing import NamedTuple

from caffe.plan import Settings
from caffe_cli.nets.model import configured, load_model
from caffe_cli.options import Request
from caffe_cli.reports.documents import time_document
from caffe_cli.reports.output import Document
from caffe_cli.timing import measuring
from caffe_cli.timing.timed_net import timed_net
from caffe_core import CPU, Timer, current_device, get_threads
from caffe_prototxt.errors import located, require


class Method(NamedTuple):
    backward: bool
    weights: str | None
    fuse: bool
    iterations: int | None
    seconds: float | None
    cold: bool


def time_all(requests: Sequence[Request], method: Method) -> list[Document]:
    for request in requests:  # What the device lacks is refused now, and not after the other runs.
        with configured(request):
            Settings(current_device(), get_threads(), request.precision)
    swept_threads = len({request.threads for request in requests}) > 1
    require(not (swept_threads and current_device().is_gpu), "a list of --threads is for the CPU")
    reports: list[Document] = []
    for request in requests:
        if reports:
            gc.collect()  # A net is full of cycles, and the next may need the last one's memory.
        reports.append(_time(request, method))
    return reports


def _time(request: Request, method: Method) -> Document:
    with configured(request) as folder:
        with Timer(CPU) as loading:
            model = load_model(request, "TRAIN" if method.backward else "TEST", folder)
            net = timed_net(model, request, method.backward, method.weights, method.fuse)
        with located(model.source):
            seconds = measuring.SECONDS if method.seconds is None else method.seconds
            measured = measuring.measure(net, method.iterations, seconds, method.cold)
            return time_document(model, net, measured, request, loading.milliseconds())

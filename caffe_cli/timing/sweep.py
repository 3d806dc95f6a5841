"""Building and timing a net for each combination of `time`'s batch sizes, precisions and threads."""

import gc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caffe import Gradients, Net
from caffe.plan import Settings
from caffe_cli.nets.lone_layer import excerpt, select_nodes
from caffe_cli.nets.model import Model, configured, load_model
from caffe_cli.nets.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_cli.options import Request
from caffe_cli.reports.output import Document
from caffe_cli.timing import measuring
from caffe_cli.timing.report import time_document
from caffe_core import CPU, Timer, current_device, get_threads
from caffe_core.progress import report_progress
from caffe_prototxt.errors import located, require


class TimeOptions(NamedTuple):
    forward_only: bool
    weights: str | None
    no_fuse: bool
    iterations: int | None
    max_seconds: float | None
    cold_cache: bool


def time_all(requests: Sequence[Request], options: TimeOptions) -> list[Document]:
    for request in requests:  # Settings refuses an unsupported precision. Find that out before timing anything.
        with configured(request):
            Settings(current_device(), get_threads(), request.precision)
    swept_threads = len({request.threads for request in requests}) > 1
    require(not (swept_threads and current_device().is_gpu), "a list of --threads is for the CPU")
    reports: list[Document] = []
    for request in requests:
        if reports:
            gc.collect()  # A net has reference cycles, and the next net may need its memory.
        reports.append(_time(request, options))
    return reports


def _time(request: Request, options: TimeOptions) -> Document:
    with configured(request) as folder:
        with Timer(CPU) as loading:
            model = load_model(request, "TEST" if options.forward_only else "TRAIN", folder)
            net = timed_net(model, request, not options.forward_only, options.weights, not options.no_fuse)
        with located(model.source):
            seconds = measuring.SECONDS if options.max_seconds is None else options.max_seconds
            measured = measuring.measure(net, options.iterations, seconds, options.cold_cache)
            return time_document(model, net, measured, request, loading.milliseconds())


def timed_net(model: Model, request: Request, backward: bool, weights: str | None = None, fuse: bool = True) -> Net:
    """The net that `time` measures, with random inputs and, unless `weights` are given, random parameters."""
    gradients = Gradients(wanted=backward, from_outputs=True)
    if request.layers:
        graph = model.graph(gradients)
        with located(model.source):
            definition, needs_diff = excerpt(graph, select_nodes(graph, request.layers))
        definition.state.phase = model.definition.state.phase
        model, gradients = Model(model.source, definition), Gradients(wanted=backward, of_inputs=needs_diff)
    report_progress("Filling the weights")
    net = model.net(request, weights=weights, gradients=gradients, fuse=fuse)
    rng = np.random.default_rng(request.seed)
    with located(model.source):
        if not weights:
            randomize_params(net, rng, only_zeros=True)
        randomize_inputs(net, rng)
        if backward:
            randomize_output_diffs(net, rng)
    return net

"""Building and timing a net for each combination of `time`'s batch sizes, precisions, threads and streams."""

import dataclasses
import gc
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from caffe import Gradients, Net
from caffe.plan import Settings
from caffe_cli.inputs.batch import fill_inputs
from caffe_cli.inputs.options import InputOptions
from caffe_cli.nets.lone_layer import excerpt, select_nodes
from caffe_cli.nets.model import Model, configured, load_model
from caffe_cli.nets.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_cli.options import Request
from caffe_cli.reports.output import Document
from caffe_cli.timing import measuring
from caffe_cli.timing.options import TimeOptions
from caffe_cli.timing.report import time_document
from caffe_cli.timing.streams import measure_streams
from caffe_core import CPU, Array, Timer, current_device, get_threads
from caffe_core.progress import report_progress
from caffe_prototxt.errors import located, require

_ROWS_SHARE = 0.25  # of the time limit under --streams. The rows are timed first, with one stream.


def time_all(requests: Sequence[Request], options: TimeOptions) -> list[Document]:
    check_settings(requests)
    swept_threads = len({request.threads for request in requests}) > 1
    require(not (swept_threads and current_device().is_gpu), "a list of --threads is for the CPU")
    reports: list[Document] = []
    for request in requests:
        for streams in options.streams or [None]:
            if reports:
                gc.collect()  # A net has reference cycles, and the next net may need its memory.
            reports.append(_time(request, options, streams))
    return reports


def check_settings(requests: Sequence[Request]) -> None:
    """Refuse a missing GPU or an unsupported precision before anything is timed."""
    for request in requests:
        with configured(request):
            Settings(current_device(), get_threads(), request.precision)


def _time(request: Request, options: TimeOptions, streams: int | None) -> Document:
    if streams and not request.threads:  # A pass runs on its own thread, and on helpers that all streams share.
        request = dataclasses.replace(request, threads=max(get_threads() - streams + 1, 1))
    with configured(request) as folder:
        with Timer(CPU) as reading:
            model = timed_model(request, options, folder)
        report = time_built(model, lambda: net_for(model, request, options), request, options, streams, folder)
    report["setup_ms"]["load"] += reading.milliseconds()
    return report


def time_built(
    model: Model, build: Callable[[], Net], request: Request, options: TimeOptions, streams: int | None, folder: Path
) -> Document:
    """The report for the net that `build` makes. It is called once for each stream. Files go into `folder`."""
    seconds = seconds_of(options)
    alone = seconds * _ROWS_SHARE if streams else seconds

    def stream_net() -> Net:
        model.redirect_outputs(Path(tempfile.mkdtemp(dir=folder)))
        return build()

    with Timer(CPU) as loading:
        net = stream_net()
    with located(model.source):
        timing = measuring.measure(net, options.iterations, alone, options.cold_cache)
    nets = [net, *(stream_net() for _ in range(1, streams or 1))]
    load = measure_streams(nets, options.iterations, seconds - alone) if streams else None
    with located(model.source):
        return time_document(model, net, timing, request, loading.milliseconds(), options.inputs.files, load)


def seconds_of(options: TimeOptions) -> float:
    return measuring.SECONDS if options.max_seconds is None else options.max_seconds


def timed_model(request: Request, options: TimeOptions, folder: Path) -> Model:
    return load_model(request, "TEST" if options.forward_only else "TRAIN", folder)


def net_for(model: Model, request: Request, options: TimeOptions) -> Net:
    backward, fuse = not options.forward_only, not options.no_fuse
    return timed_net(model, request, backward, options.weights, options.inputs, fuse=fuse)


def timed_net(
    model: Model,
    request: Request,
    backward: bool,
    weights: str | None = None,
    inputs: InputOptions = InputOptions(),  # noqa: B008 - It is frozen.
    **options: Any,
) -> Net:
    """The net that `time` measures. What `weights` and `inputs` do not give is random. `options` go to caffe.Net."""
    gradients, arriving = Gradients(wanted=backward, from_outputs=True), list[Array]()
    if request.layers:
        graph = model.graph(gradients)
        with located(model.source):
            definition, needs_diff = excerpt(graph, select_nodes(graph, request.layers))
        definition.state.phase = model.definition.state.phase
        if inputs != InputOptions():
            arriving, inputs = _values_arriving(model, request, weights, inputs), InputOptions()
        model, gradients = Model(model.source, definition), Gradients(wanted=backward, of_inputs=needs_diff)
    report_progress("Filling the weights")
    net = model.net(request, weights=weights, gradients=gradients, **options)
    rng = np.random.default_rng(request.seed)
    with located(model.source):
        if not weights:
            randomize_params(net, rng, only_zeros=True)
        randomize_inputs(net, rng)
        if arriving:
            for name, array in zip(net.inputs, arriving, strict=True):
                net.blobs[name].reshape(*array.shape)
                net.blobs[name].data[...] = array
            net.reshape()
    fill_inputs(net, inputs, model.stand_ins)
    if backward:
        with located(model.source):
            randomize_output_diffs(net, rng)
    return net


def _values_arriving(model: Model, request: Request, weights: str | None, inputs: InputOptions) -> list[Array]:
    """What the whole net, run on the inputs, hands to the layers of --layer."""
    net = timed_net(model, dataclasses.replace(request, layers=()), False, weights, inputs)
    net.forward()
    nodes = select_nodes(net.graph, request.layers)
    values = (value for node in nodes for value in node.bottoms if value.producer not in nodes)
    return [net.passes.tracker.lazy.last_data(value).copy() for value in values]

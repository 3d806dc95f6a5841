"""`time` from Python, for a net that is already loaded."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np

from caffe import TEST, TRAIN, Net
from caffe_cli.nets.lone_layer import input_layer
from caffe_cli.nets.model import Model
from caffe_cli.nets.random_values import randomize_params
from caffe_cli.options import Request
from caffe_cli.reports.output import Document, as_json
from caffe_cli.timing.options import TimeOptions
from caffe_cli.timing.sweep import time_built, timed_net
from caffe_core.random import random_state, set_random_state
from caffe_layers.data.memory_data import MemoryData
from caffe_prototxt.errors import require
from caffe_prototxt.schema import NetParameter, NetState


def time_net(
    net: Net,
    *,
    forward_only: bool | None = None,
    iterations: int | None = None,
    max_seconds: float | None = None,
    cold_cache: bool = False,
    streams: int | None = None,
) -> Document:
    """The report of `caffe-py time --json` for this net, on the current device and threads.

    The keywords are that command's options. `forward_only` is true by default for a net in the TEST phase.
    A copy of the net is timed, with the same weights and inputs, so the net itself stays as it is.
    """
    require(isinstance(net, Net), f"time_net takes a caffe.Net, not {net!r}")
    for name, count in (("iterations", iterations), ("streams", streams)):
        require(count is None or count >= 1, f"{name} must be at least 1, not {count}")
    require(max_seconds is None or max_seconds >= 0, f"max_seconds cannot be {max_seconds}")
    require(iterations is None or max_seconds is None, "give iterations or max_seconds, not both")
    require(not (streams and cold_cache), "give streams or cold_cache, not both")
    backward = not (net.phase == TEST if forward_only is None else forward_only)
    request = Request(precision=net.settings.precision, debug=net.settings.debug)
    options = TimeOptions(iterations=iterations, max_seconds=max_seconds, cold_cache=cold_cache)
    model, state = Model(net.source, _definition(net)), random_state()
    build = functools.partial(_copy, net, model, request, backward)
    try:
        with tempfile.TemporaryDirectory(prefix="caffe-py-") as folder:
            report = time_built(model, build, request, options, streams, Path(folder))
    finally:
        set_random_state(state)
    return json.loads(as_json(report))


def _definition(net: Net) -> NetParameter:
    """The net's layers, for its inputs' present shapes."""
    nodes = net.graph.nodes
    forced = any(value.needs_diff for node in nodes if node.is_input for value in node.tops)
    definition = NetParameter(
        name=net.name, force_backward=forced, state=NetState(phase=TEST if net.phase == TEST else TRAIN)
    )
    for node in nodes:
        spec = node.layer.spec
        if node.is_input:
            spec = input_layer(spec.name, spec.top, [net.blobs[top].shape for top in spec.top])
        definition.layer.append(spec)
        for field in ("include", "exclude"):
            definition.layer[-1].ClearField(field)
    return definition


def _copy(net: Net, model: Model, request: Request, backward: bool) -> Net:
    """Zeros take unusual paths through the kernels, so weights and inputs that were never set get random values."""
    copy = timed_net(model, request, backward, fuse=net.settings.fuse, tuned=net.settings.tuned)
    pairs = [(node.layer, own.layer) for node, own in zip(net.graph.nodes, copy.graph.nodes, strict=True)]
    blobs = [pair for layer, own in pairs for pair in zip(layer.blobs, own.blobs, strict=True)]
    if any(net.blobs[name].cpu_data().any() for name in net.inputs):
        blobs += [(net.blobs[name], copy.blobs[name]) for name in net.inputs]
    for blob, own_blob in blobs:
        own_blob.data[...] = blob.cpu_data()
    for layer, own in pairs:
        if isinstance(layer, MemoryData) and isinstance(own, MemoryData) and layer.arrays:
            own.set_arrays(*layer.arrays)
    if any(layer.blobs and not any(blob.cpu_data().any() for blob in layer.blobs) for layer, _ in pairs):
        randomize_params(copy, np.random.default_rng(request.seed), only_zeros=True)
    return copy

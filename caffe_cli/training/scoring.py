"""The `test` command: averaging a trained net's outputs over batches of its test data."""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
from rich.text import Text

import caffe
from caffe.net import with_state
from caffe.solvers.log import LOG, output_lines
from caffe.solvers.runs import Runner, Score
from caffe.weights import fixed_layers, layers_without_weights, load_weights
from caffe_cli.nets.model import Model, configured
from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document
from caffe_cli.terminal import printable
from caffe_cli.training.display import log_shown, progress_bar
from caffe_core import Array
from caffe_prototxt.errors import require, some_names
from caffe_prototxt.nets import read_net


def score(request: Request, weights: Sequence[str], iterations: int, log_dir: str | None) -> Document:
    model = str(request.model)
    with configured(request), log_shown(log_dir):
        definition = with_state(read_net(model), caffe.TEST, None, request.stages)
        net = Model(model, definition).net(request, level=request.level, gradients=caffe.Gradients(wanted=False))
        _load(net, weights)
        result = Score(Runner(net))
        logged = log_dir or not sys.stderr.isatty()  # On a terminal, the progress bar replaces the log.
        LOG.info("Running for %d iterations.", iterations)
        with progress_bar(0, iterations) as show:
            for outputs in result.batches(iterations):
                show(result.count, result.loss)
                for line in output_lines(outputs, {}) if logged else ():
                    LOG.info("Batch %d, %s", result.count - 1, line)
        for line in [f"Loss: {result.loss:g}", *output_lines(result.outputs, net.blob_loss_weights)] if logged else ():
            LOG.info("%s", line)
    means = {name: _json_safe(array) for name, array in result.outputs.items()}
    loss = _json_safe(result.loss)
    return {"schema": SCHEMA, "model": model, "iterations": iterations, "loss": loss, "outputs": means}


def draw_scores(report: Document) -> Iterator[Text]:
    outputs = {name: np.array(values, float) for name, values in report["outputs"].items()}
    return (Text(printable(line)) for line in output_lines(outputs, {}))


def _load(net: caffe.Net, paths: Sequence[str]) -> None:
    """A score from weights that are partly random would mean nothing."""
    layers = [node.layer for node in net.graph.nodes]
    paths = [path.strip() for path in paths]
    loaded = [blob for path in paths for blob in load_weights(layers, path)]
    missing = layers_without_weights(layers, loaded, fixed_layers(layers, paths))
    names = some_names(missing, len(missing))
    require(not missing, f"{','.join(paths)}: the net cannot be scored without weights for {names}")


def _json_safe(values: Array) -> object:
    """JSON has no NaN or infinity."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()

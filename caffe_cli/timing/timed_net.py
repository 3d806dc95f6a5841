"""The net that `time` measures, with values in it."""

import numpy as np

from caffe import Gradients, Net
from caffe_cli.nets.lone_layer import excerpt, select_nodes
from caffe_cli.nets.model import Model
from caffe_cli.nets.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_cli.options import Request
from caffe_core.progress import report_progress
from caffe_prototxt.errors import located


def timed_net(model: Model, request: Request, backward: bool, weights: str | None = None, fuse: bool = True) -> Net:
    definition, gradients = model.definition, Gradients(wanted=backward, from_outputs=True)
    if request.layers:
        graph = model.graph(gradients)
        with located(model.source):
            definition, graded_inputs = excerpt(graph, select_nodes(graph, request.layers))
        gradients = Gradients(wanted=backward, of_inputs=graded_inputs)
    report_progress("Filling the weights")
    phase, precision = model.definition.state.phase, request.precision
    net = Net(
        definition,
        phase,
        weights,
        precision=precision,
        gradients=gradients,
        fuse=fuse,
        debug=request.debug,
        source=model.source,
    )
    rng = np.random.default_rng(request.seed)
    with located(model.source):
        if not weights:
            randomize_params(net, rng, only_zeros=True)
        randomize_inputs(net, rng)
        if backward:
            randomize_output_diffs(net, rng)
    return net

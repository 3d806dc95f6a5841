"""Each layer case, forward and backward."""

import functools
from collections.abc import Sequence

import numpy as np

from benchmarks import pycaffe_work
from benchmarks.bench import OURS, Bench, Benchmark, Result
from benchmarks.pycaffe_work import Sampler, Times
from benchmarks.suite.layer_cases import LAYER_CASES
from caffe import TRAIN, Gradients, Net
from caffe_cli.nets.lone_layer import describe_layer, lone_net
from caffe_cli.nets.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_cli.timing.measuring import Runner
from caffe_core import Shape
from caffe_layers import LAYER_TYPES
from caffe_prototxt.schema import LayerParameter, NetParameter

# Caffe aborts if these are forced to give their indices a gradient.
_UNFORCED = ("BatchReindex", "Embed", "InfogainLoss")


def benchmarks() -> dict[str, Benchmark]:
    return {
        f"{name}, {size}": functools.partial(time_layer, name, shapes)
        for name, case in LAYER_CASES.items()
        for size, shapes in {"small": case.small, "large": case.large}.items()
        if shapes or size == "large"
    }


def time_layer(name: str, shapes: Sequence[Shape], bench: Bench) -> list[Result]:
    case, kind = LAYER_CASES[name], name.split()[0]
    spec = describe_layer(kind, case.param, len(shapes), case.tops)
    LAYER_TYPES[kind].redirect_output(spec, bench.folder / "output")
    definition, rng = lone_net(spec, shapes), np.random.default_rng(0)
    net = Net(definition, TRAIN, gradients=Gradients(from_outputs=True))
    randomize_params(net, rng, only_zeros=True)
    randomize_inputs(net, rng)
    randomize_output_diffs(net, rng)
    node, contenders = net.graph.nodes[-1], {}
    if bench.torch:
        from benchmarks.suite.torch_layers import samplers

        arrays = [blob.cpu_data() for blob in (*map(net.blobs.get, net.inputs), *node.layer.blobs)]
        needs_diff = [*node.propagate_down, *node.layer.param_propagate_down]
        peers = samplers(name, arrays, needs_diff, bench.gpu)
        contenders |= {peer: bench.contender(sampler) for peer, sampler in peers.items()}
    if bench.caffe and kind in bench.caffe.layer_types and kind not in ("HDF5Output", "Python"):
        stem = bench.saved(unforced(definition) if kind in _UNFORCED else definition, net, net.outputs)
        contenders |= bench.in_caffe(pycaffe_work.layer, stem, spec.name, node.backward)
    return bench.measure(contenders | {OURS: bench.contender(own_rows(net))}, ["forward", "backward"])


def unforced(lone: NetParameter) -> NetParameter:
    """Put the layer between a Bias and a loss. Neither runs, but they make Caffe give the layer a backward pass."""
    source, layer = lone.layer
    bias = LayerParameter(name="learning", type="Bias", bottom=layer.bottom[:1], top=layer.bottom[:1])
    loss = LayerParameter(name="loss", type="Power", bottom=layer.top, top=["loss"], loss_weight=[1])
    return NetParameter(layer=[source, layer, loss] if layer.type == "Embed" else [source, bias, layer, loss])


def own_rows(net: Net) -> Sampler:
    """As `caffe-py time` shows them, without the copies at the plan's ends, which a layer inside a net lacks."""
    runner = Runner(net)
    runner.first_run()

    def sample() -> Times:
        with runner.device.active():
            runner.profile()
        rows = [row for row in runner.rows.values() if row.layers]
        times = [sum(row.forward[-1] for row in rows), sum(row.backward[-1] for row in rows if row.backward)]
        return times[: 1 + runner.has_backward]

    sample()  # On a GPU, only the second run is a graph.
    return sample

"""Fusion follows the data, so the order of a file's layers does not change the steps."""

import random

import numpy as np
import pytest

import caffe
from caffe.plan.fuse import fuse
from caffe.plan.lower import lower
from caffe_core import CPU
from caffe_kernels import backend_for
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import NetParameter
from tests.net.test_planning import groups
from tests.support import ROOT, assert_close, conv, inputs, layer, make_net, normal


def shuffled(net, seed):
    """A random order in which every layer still reads the same version of each blob."""
    waiting, result, r = list(net.layer), NetParameter(), random.Random(seed)
    while waiting:
        ready, written, touched = [], set(), set()
        for index, each in enumerate(waiting):
            if written.isdisjoint(each.bottom) and touched.isdisjoint(each.top):
                ready.append(index)
            written.update(each.top)
            touched.update([*each.top, *each.bottom])
        result.layer.append(waiting.pop(r.choice(ready)))
    return result


def fused_steps(definition, phase):
    net = caffe.Net(definition, phase, gradients=caffe.Gradients(from_outputs=phase == caffe.TRAIN))
    nodes, backend = [node for node in net.graph.nodes if not node.is_input], backend_for(CPU)
    steps = fuse(lower(nodes, net.graph.shapes, net.blobs, (), backend), backend)
    return {tuple(node.layer.name for node in step.nodes) for step in steps}


@pytest.mark.parametrize("phase", [caffe.TEST, caffe.TRAIN])
@pytest.mark.parametrize("name", ["resnet50", "googlenet"])
def test_another_order_of_the_layers_gives_the_same_steps(name, phase):
    definition = read_net(ROOT / f"examples/{name}.prototxt")
    wanted = fused_steps(definition, phase)
    assert sum(len(step) > 1 for step in wanted) > 40
    for seed in range(2):
        other = shuffled(definition, seed)
        assert list(other.layer) != list(definition.layer) and fused_steps(other, phase) == wanted


def test_interleaved_branches_are_fused(device):
    relus = [layer("ReLU", name, name, name=f"relu_{name}") for name in "ab"]
    lines = [inputs(x=(2, 8, 5, 5)), conv("x", "a", 8), conv("x", "b", 8), *relus]
    assert groups(make_net(*lines)) == ["a relu_a", "b relu_b"]


def test_shared_statistics_are_updated_in_the_files_order(device):
    shared = "param { name: 'mean' } param { name: 'variance' } param { name: 'weight' }"
    norms = [
        layer("BatchNorm", name, name + "n", f"{shared} batch_norm_param {{ moving_average_fraction: 0.5 }}")
        for name in "ab"
    ]
    lines = [inputs(a=(4, 8, 3, 3), b=(4, 8, 3, 3)), *norms, layer("ReLU", "bn", "y"), layer("ReLU", "an", "z")]
    net, a, b = make_net(*lines, phase=caffe.TRAIN), normal(4, 8, 3, 3) + 5, normal(4, 8, 3, 3, seed=1)
    net.forward(a=a, b=b)
    assert_close(net.params["an"][0].data, np.mean(0.5 * a + b, axis=(0, 2, 3)))

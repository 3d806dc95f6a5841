"""Concat, Split and ReLU leave their work to their neighbours, and nobody can tell."""

import itertools
import random

import numpy as np
import pytest

from caffe.plan.schedule import Schedule
from tests.conformance.procedure import load
from tests.net.test_planning import plan_of
from tests.support import FORCE, assert_close, conv, inputs, layer, make_net, normal


def branching_net(seed):
    """Any earlier blob may be read again, so there are splits, residuals and modules. Returns the text."""
    r, channels = random.Random(seed), {"x": 8}
    lines = ["# phase: TRAIN", FORCE, inputs(x=(2, 8, 5, 6))]
    for index in range(10):
        top, bottom, outputs = f"b{index}", r.choice(list(channels)[-3:]), r.choice([8, 8, 16, 5])
        other = r.choice([name for name in channels if channels[name] == channels[bottom]])
        joined = r.sample(list(channels)[-3:], min(2, len(channels)))
        window = "convolution_param { kernel_size: 3 pad: 1 weight_filler { type: 'xavier' }"
        line, channels[top] = r.choice(
            [(conv(bottom, top, outputs, r.choice(["kernel_size: 1", "kernel_size: 3 pad: 1"])), outputs)] * 4
            + [(layer("Eltwise", f"{bottom} {other}", top), channels[bottom])] * 2
            + [(layer("Concat", " ".join(joined), top), sum(map(channels.get, joined)))] * 2
            + [
                (
                    conv(bottom, top, channels[bottom], f"kernel_size: 3 pad: 1 group: {channels[bottom]}"),
                    channels[bottom],
                ),
                (layer("Deconvolution", bottom, top, f"{window} num_output: {outputs} }}"), outputs),
                (layer("Pooling", bottom, top, "pooling_param { kernel_size: 3 pad: 1 }"), channels[bottom]),
                (layer("BatchNorm", bottom, top), channels[bottom]),
                (layer("PReLU", bottom, top), channels[bottom]),
            ]
        )
        lines += [line] + [layer("ReLU", top, top, name=f"relu{index}")] * (r.random() < 0.6)
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(40))
def test_branching_nets_give_what_the_plain_layers_do(device, seed):
    text = branching_net(seed)
    nets, r = [load(text, tuned=tuned) for tuned in (True, False)], random.Random(seed)
    for _ in range(3):  # Each round keeps the blob that the last one looked at.
        for net in nets:
            net.clear_param_diffs()
            for _ in range(2):
                net.forward()
                net.backward(**{name: normal(*net.blobs[name].shape) for name in net.outputs})
        names = ["x", *nets[0].outputs, r.choice(list(nets[0].blobs))]
        fast, plain = ([*map(net.blobs.get, names), *itertools.chain(*net.params.values())] for net in nets)
        for found, wanted in zip(fast, plain, strict=True):
            assert_close(found.cpu_data(), wanted.cpu_data(), 2e-4, text, floor=1)
            assert_close(found.cpu_diff(), wanted.cpu_diff(), 2e-4, text, floor=1)


@pytest.mark.parametrize("seed", range(40))
def test_branching_nets_infer_what_the_plain_layers_do(device, seed):
    text = branching_net(seed).replace("TRAIN", "TEST").replace(FORCE, "")
    fast, plain = (load(text, tuned=tuned).forward() for tuned in (True, False))
    for name in plain:
        assert_close(fast[name], plain[name], 2e-4, text, floor=1)


def filters(kind, fields, outputs=32):
    block = "inner_product_param" if kind == "InnerProduct" else "convolution_param"
    return layer(kind, "x", "b", f"{block} {{ num_output: {outputs} {fields} weight_filler {{ type: 'xavier' }} }}")


BRANCHES = {
    "direct": ((2, 32, 9, 9), filters("Convolution", "kernel_size: 1")),
    "many channels": ((1, 2100, 3, 3), filters("Convolution", "kernel_size: 1")),
    "Winograd": ((2, 32, 24, 24), filters("Convolution", "kernel_size: 3 pad: 1")),
    "depthwise": ((2, 32, 9, 9), filters("Convolution", "kernel_size: 3 pad: 1 group: 32")),
    "three axes": ((2, 8, 4, 5, 6), filters("Convolution", "kernel_size: 3 pad: 1")),
    "deconvolution": ((2, 32, 9, 9), filters("Deconvolution", "kernel_size: 4 stride: 2")),
    "few outputs": ((2, 32, 9, 9), filters("Deconvolution", "kernel_size: 4 stride: 2", 3)),
    "InnerProduct": ((7, 300), filters("InnerProduct", "")),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_sum_may_overwrite_its_addend(name, monkeypatch):
    shape, branch = BRANCHES[name]
    shortcut, total = branch.replace('"b"', '"a"'), layer("Eltwise", "a b", "sum")
    text = "\n".join(["# phase: TEST", inputs(x=shape), shortcut, branch, total, layer("TanH", "sum", "y")])
    found, find = {}, Schedule.sums_in_place
    monkeypatch.setattr(Schedule, "sums_in_place", lambda schedule: found.update(find(schedule)) or found)
    y = load(text).forward()["y"]
    assert len(found) == 1
    assert_close(y, load(text, tuned=False).forward()["y"], 2e-4)


def test_a_module_has_no_step_for_its_concat_or_its_split(device):
    branches = [conv("a", "left", 8), conv("a", "right", 8, "kernel_size: 1"), layer("Concat", "left right", "y")]
    net = make_net(FORCE, inputs(x=(2, 8, 6, 6)), conv("x", "a", 8), layer("ReLU", "a", "a", name="act"), *branches)
    steps = {bound.step.nodes[0].layer.type: bound for bound in plan_of(net).steps if bound.step.nodes}
    assert [steps[kind].forward + steps[kind].backward for kind in ("Split", "Concat")] == [[], []]


def test_a_strided_convolution_adds_its_gradient_to_the_other_branchs(device):
    branches = [conv("a", name, 8, f"kernel_size: {size} stride: 2") for name, size in (("y", 1), ("z", 3), ("w", 2))]
    text = "\n".join([FORCE, inputs(x=(2, 8, 7, 8)), conv("x", "a", 8), layer("ReLU", "a", "a", name="act"), *branches])
    diffs = []
    for net in (load(text, tuned=tuned) for tuned in (True, False)):
        net.forward()
        diffs.append(net.backward(**{name: normal(*net.blobs[name].shape) for name in "yzw"})["x"])
    assert np.abs(diffs[1]).max() > 0
    assert_close(*diffs)


@pytest.mark.parametrize("seed", range(12))
def test_diffs_that_were_looked_at_outlast_the_next_forward_pass(seed):
    text, diffs = branching_net(seed), []
    for net in (load(text, tuned=tuned) for tuned in (True, False)):
        names = random.Random(seed).sample(list(net.blobs), 3)
        for _ in range(2):
            net.forward()
            net.backward(**{name: normal(*net.blobs[name].shape) for name in net.outputs})
            net.forward()
            looked_at = [net.blobs[name].cpu_diff() for name in names]
        diffs.append(looked_at)
    for found, wanted in zip(*diffs, strict=True):
        assert_close(found, wanted, 2e-4, text, floor=1)

"""The forks' layers take part in fusing and in the choice of layouts."""

import pytest

import caffe
from tests.support import FORCE, assert_close, conv, inputs, layer, make_net, normal

ONES = "{ value: 1 }"


def steps(net):
    net.forward()
    stages = net.passes.planner.stages(0, len(net.layers) - 1, net.settings)
    return {
        "+".join(node.layer.name for node in each.step.nodes): each.kernel for plan in stages for each in plan.steps
    }


@pytest.mark.parametrize(
    ("kind", "param"),
    [
        ("BN", f"bn_param {{ slope_filler {ONES} }}"),
        ("BN", "bn_param { bn_mode: INFERENCE }"),
        ("BatchNorm", "batch_norm_param { scale_bias: true }"),
    ],
)
@pytest.mark.parametrize("last", [("ReLU6", ""), ("Clip", "clip_param { min: 0 max: 6 }")])
def test_a_normalization_and_a_bounded_activation_fold_into_the_convolution(kind, param, last, device):
    lines = inputs(x=(2, 3, 6, 5)), conv("x", "c", 8), layer(kind, "c", "n", param), layer(last[0], "n", "y", last[1])
    nets, x = [make_net(*lines, tuned=tuned) for tuned in (True, False)], 9 * normal(2, 3, 6, 5)
    for net in nets:
        for seed, blob in enumerate(net.params["c"][:] + net.params["n"][:]):
            blob.data[...] = abs(normal(*blob.shape, seed=seed)) + 0.1
    assert "c+n+y" in steps(nets[0])
    assert_close(*(net.forward(x=x)["y"] for net in nets))


def test_clip_passes_a_gradient_at_its_bounds(device):
    net = make_net(FORCE, inputs(x=(1, 4)), layer("Clip", "x", "y", "clip_param { min: 0 max: 6 }"))
    net.forward(x=normal(1, 4) * 0 + [-1, 0, 6, 7])
    net.blobs["y"].diff[...] = 1
    assert net.backward()["x"].tolist() == [[0, 1, 1, 0]]


def test_moving_the_channels_last_after_a_convolution_costs_nothing(device):
    permute = layer("Permute", "c", "p", "permute_param { order: [0, 2, 3, 1] }")
    net = make_net(inputs(x=(2, 3, 6, 5)), conv("x", "c", 8), permute, layer("Flatten", "p", "y"), phase=caffe.TEST)
    assert steps(net)["p"] == "alias"
    y = net.forward(x=normal(2, 3, 6, 5))["y"]
    assert_close(y, net.blobs["c"].data.transpose(0, 2, 3, 1).reshape(2, -1))

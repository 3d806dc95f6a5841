"""The forks' layers take part in fusing and in the choice of layouts."""

import numpy as np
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


@pytest.mark.parametrize("images", [1, 3, 40])
@pytest.mark.parametrize("last", [("Axpy", "s c x", "y"), ("Scale", "c s", "y", "scale_param { axis: 0 }")])
def test_a_squeeze_and_excitation_block(images, last, device):
    shape = (images, 20, 6, 7)
    lines = FORCE, inputs(x=shape, s=shape[:2]), conv("x", "c", 20), layer(*last)
    net, x, s, dy = make_net(*lines), normal(*shape), normal(*shape[:2], seed=1), normal(*shape, seed=2)
    assert steps(net)["y"] == "excitation"
    for _ in range(3):  # Nothing may pile up from pass to pass.
        y, ds = net.forward(x=x, s=s)["y"], net.backward(y=dy)["s"]
    c, factors = net.blobs["c"].data, s[:, :, None, None]
    assert_close(y, c * factors + (x if last[0] == "Axpy" else 0))
    assert_close(ds, (c * dy).sum(axis=(2, 3)))
    assert_close(net.blobs["c"].diff, dy * factors)


@pytest.mark.parametrize("channels", [3, 8])
def test_cropping_between_convolutions(channels, device):
    crop = layer("Crop", "c like", "y", "crop_param { offset: [2, 1] }")
    net = make_net(inputs(x=(2, 3, 9, 8), like=(1, 1, 5, 6)), conv("x", "c", channels), crop, phase=caffe.TEST)
    assert steps(net)["y"] == "resample"
    y = net.forward(x=normal(2, 3, 9, 8), like=normal(1, 1, 5, 6))["y"]
    assert_close(y, net.blobs["c"].data[:, :, 2:7, 1:7])


def test_priors_are_worked_out_once_for_each_shape(device):
    lines = inputs(x=(1, 3, 6, 5)), conv("x", "c", 8), layer("PriorBox", "c x", "y", "prior_box_param { min_size: 2 }")
    nets = [make_net(*lines, tuned=tuned) for tuned in (True, False)]
    assert steps(nets[0])["y"] == "constant"
    for shape in [(1, 3, 6, 5), (1, 3, 4, 7), (1, 3, 6, 5)]:
        for net in nets:
            net.blobs["x"].reshape(*shape)
        assert_close(*(net.forward()["y"] for net in nets))


@pytest.mark.parametrize(("groups", "kernel"), [(1, "transpose"), (2, "transpose"), (3, "transpose"), (6, "plain")])
def test_shuffling_after_a_convolution(groups, kernel, device):
    shuffle = layer("ShuffleChannel", "c", "y", f"shuffle_channel_param {{ group: {groups} }}")
    net = make_net(inputs(x=(2, 3, 6, 5)), conv("x", "c", 150), shuffle, phase=caffe.TEST)
    assert steps(net)["y"] == kernel
    y = net.forward(x=normal(2, 3, 6, 5))["y"]
    assert_close(y, net.blobs["c"].data.reshape(2, groups, -1, 6, 5).swapaxes(1, 2).reshape(y.shape))


@pytest.mark.parametrize(
    ("bottoms", "param", "expected"),
    [
        ("c x", "coeff: [0.2, -1]", lambda c, x, z: 0.2 * c - x),
        ("c x z", "", lambda c, x, z: c + x + z),
        ("c x z", "operation: PROD", lambda c, x, z: c * x * z),
        ("z c", "operation: MAX", lambda c, x, z: np.maximum(c, z)),
    ],
)
def test_other_eltwise_layers_are_formulas_in_inference(bottoms, param, expected, device):
    shape, eltwise = (2, 5, 6, 7), layer("Eltwise", bottoms, "y", f"eltwise_param {{ {param} }}")
    net = make_net(inputs(x=shape, z=shape), conv("x", "c", 5), eltwise, phase=caffe.TEST)
    assert steps(net)["y"] == "formula"
    y = net.forward(x=(x := normal(*shape)), z=(z := normal(*shape, seed=1)))["y"]
    assert_close(y, expected(net.blobs["c"].data, x, z))

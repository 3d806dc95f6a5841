import re

import numpy as np
import pytest

import caffe
from caffe import CaffeError, Gradients
from tests.support import FORCE, conv, dense, inputs, layer, make_net

X = inputs(x=(1, 3, 8, 8))


def test_splits_and_outputs_have_caffes_names():
    net = make_net(
        X, layer("ReLU", "x", "x", name="act"), layer("TanH", "x", "z", "loss_weight: 2"), layer("Eltwise", "x z", "b")
    )
    assert net._layer_names == ["input", "act", "x_act_0_split", "z", "z_z_0_split", "b"]
    assert net.bottom_names["b"] == ["x_act_0_split_1", "z_z_0_split_1"]
    assert (net.inputs, net.outputs) == (["x"], ["b", "z_z_0_split_0"])
    assert {name: weight for name, weight in net.blob_loss_weights.items() if weight} == {"z_z_0_split_0": 2}


def test_a_loss_without_a_top_gets_one():
    net = make_net(inputs(a=(1, 1), b=(1, 1)), layer("EuclideanLoss", "a b", ""))
    net.forward(a=np.array([[3]]), b=np.array([[1]]))
    assert (net.outputs, net.blobs["(automatic)"].data, net.blobs["(automatic)"].diff) == ([], 2, 1)


@pytest.mark.parametrize(
    ("rules", "included"),
    [
        ("include { phase: TEST }", True),
        ("include { phase: TRAIN }", False),
        ("include { phase: TRAIN } include { min_level: 2 }", True),
        ("include { phase: TEST max_level: 1 }", False),
        ("include { stage: 'a' stage: 'b' }", True),
        ("include { stage: 'a' stage: 'c' }", False),
        ("include { not_stage: 'b' }", False),
        ("exclude { not_stage: 'c' }", False),
        ("exclude { phase: TRAIN }", True),
        ("phase: TRAIN", True),
    ],
)
def test_rules_choose_layers(rules, included):
    assert ("y" in make_net(X, layer("ReLU", "x", "y", rules), level=2, stages=["a", "b"]).blobs) == included


def learned(*lines, **options):
    """The layers whose weights get a gradient."""
    net = make_net(inputs(x=(1, 2)), *lines, **options)
    net.forward(x=np.ones((1, 2)))
    for name in net.outputs:
        net.blobs[name].diff[...] = 1
    net.backward()
    return [name for name, blobs in net.params.items() if blobs[0].diff.any()]


def test_which_layers_learn():
    a, loss = dense("x", "a", 2), "loss_weight: 1"
    assert learned(a, dense("a", "b", 2)) == []
    assert learned(a, dense("a", "b", 2), gradients=Gradients(from_outputs=True)) == ["a", "b"]
    assert learned(a, dense("a", "b", 2, loss), gradients=Gradients(wanted=False)) == []
    assert learned(a, dense("a", "b", 2, loss), dense("a", "aside", 2)) == ["a", "b"]
    assert learned(a, dense("a", "b", 2, f"{loss} param {{ lr_mult: 0 }}")) == ["a"]
    assert learned(a, dense("a", "b", 2, f"{loss} propagate_down: false")) == ["b"]
    assert learned(FORCE, a, dense("a", "b", 2, "propagate_down: false param { lr_mult: 0 }")) == ["a", "b"]


def test_permissive_sharing_joins_parameters_of_different_shapes():
    shared = "param { name: 'w' share_mode: PERMISSIVE }"
    net = make_net(inputs(x=(1, 2)), dense("x", "a", 3, shared), dense("a", "b", 2, shared))
    net.forward()
    net.params["b"][0].data[...] = np.arange(6).reshape(2, 3)
    weights = np.arange(6.0)
    assert (
        net.forward(x=np.ones((1, 2)))["b"][0].tolist()
        == (weights.reshape(2, 3) @ weights.reshape(3, 2).sum(1)).tolist()
    )


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (
            [X, layer("Convolutoin", "x", "y")],
            "layer 'y': unknown layer type 'Convolutoin'; did you mean 'Convolution'",
        ),
        ([inputs(data=(1,)), layer("ReLU", "dta", "y")], "layer 'y' (ReLU): unknown bottom 'dta'; did you mean 'data'"),
        ([layer("ReLU", "x", "y"), X], "layer 'input' makes it, but comes later"),
        ([X, layer("ReLU", "x", "y"), layer("TanH", "x", "y", name="b")], "top 'y' is already made by layer 'y'"),
        ([X, layer("Eltwise", "x", "y")], "it takes at least 2 bottoms, not 1"),
        ([X, conv("x", "c", 2), layer("Eltwise", "x c", "y")], "one shape, but have 1x3x8x8, 1x2x8x8"),
        (
            [X, conv("x", "c", 2, "kernel_size: 2"), layer("Concat", "x c", "y")],
            "only on axis 1, but are 1x3x8x8, 1x2x7x7",
        ),
        ([X, conv("x", "y", 4, "kernel_size: 3 group: 2")], "group 2 must divide both the 3 input"),
        ([X, conv("x", "y", 4, "kernel_size: 3 group: 0")], "group 0 must divide"),
        ([X, conv("x", "y", 4, "kernel_size: 3 stride_h: 2")], "stride_w must be given"),
        ([X, conv("x", "y", 4, "kernel_size: 11")], "a 11x11 kernel with pad 0x0 leaves nothing of a 8x8 input"),
        ([X, conv("x", "y", 4, "")], "kernel_size is missing"),
        ([X, conv("x", "x", 4)], "cannot work in place on 'x'"),
        (
            [inputs(x=(1, 1, 1, 1)), layer("Pooling", "x", "y", "pooling_param { kernel_size: 3 stride: 2 }")],
            "(Pooling): a 3x3",
        ),
        (
            [inputs(x=(1, 1, 5, 5)), layer("SPP", "x", "y", "spp_param { pyramid_height: 3 }")],
            "5x5 does not suit a level of 4x4",
        ),
        ([X, layer("Dropout", "x", "y", "dropout_param { dropout_ratio: 1 }")], "dropout_ratio must be"),
        ([X, layer("Eltwise", "x x", "y", "eltwise_param { operation: MAX coeff: [1, 2] }")], "only SUM takes coeff"),
        ([X, layer("BatchNorm", "x", "y", "param { lr_mult: 1 }")], "(BatchNorm): its statistics are not learned"),
        (
            [X, layer("Reshape", "x", "y", "reshape_param { shape { dim: [5, -1] } }")],
            "cannot reshape 1x3x8x8 to [5, -1]",
        ),
        ([X, layer("ReLU", "x", "y", "include { phase: TEST } exclude { phase: TEST }")], "not both"),
        (
            [X, dense("x", "a", 2, "param { name: 'w' }"), dense("a", "b", 2, "param { name: 'w' }")],
            "'w' is 2x2, but was 2x192",
        ),
        ([layer("Input", "", "x")], "layer 'x' (Input): the shape is missing"),
        ([inputs(x=(0, 3))], "its top 'x' is empty: 0x3"),
        ([inputs(x=(2**32, 1))], "top 'x': the shape 4294967296x1 is over the limit"),
    ],
)
def test_a_net_that_cannot_be_built_says_where_and_why(lines, complaint):
    with pytest.raises(CaffeError, match=f"^the net: .*{re.escape(complaint)}"):
        make_net(*lines, phase=caffe.TEST)

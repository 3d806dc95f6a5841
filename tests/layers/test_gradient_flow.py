"""Values and gradients through in-place layers, splits and loss weights, where Caffe is wrong or surprising."""

import numpy as np
import pytest

import caffe
from tests.layers.support import both_paths, run
from tests.support import FORCE, dense, inputs, layer, make_net, normal


@both_paths
@pytest.mark.parametrize("first", ["MVN", "LRN", "Softmax", "Sigmoid"])
@pytest.mark.parametrize(
    ("second", "param"),
    [
        ("ReLU", ""),
        ("ReLU", "relu_param { negative_slope: -0.5 }"),
        ("Dropout", ""),
        ("Power", "power_param { scale: 2 shift: 1 }"),
        ("Log", "log_param { shift: 9 }"),
        ("BNLL", ""),
        ("LRN", ""),
        ("MVN", ""),
    ],
)
def test_an_in_place_layer_gives_what_the_out_of_place_one_does(first, second, param, tuned, device):
    results = []
    for top in ("y", "z"):
        caffe.set_random_seed(1)
        layers = layer(first, "x", "y"), layer(second, "y", top, param, name="second")
        net = make_net(FORCE, inputs(x=(2, 3, 2, 3)), *layers, phase=caffe.TRAIN, tuned=tuned)
        results.append(run(net, normal(2, 3, 2, 3, seed=1), x=normal(2, 3, 2, 3)))
    np.testing.assert_array_equal(*results)
    assert results[0][1].any()


@pytest.mark.parametrize(
    ("kind", "param"), [("Split", ""), ("Flatten", ""), ("Reshape", "reshape_param { shape { dim: [1, 2] } }")]
)
def test_an_in_place_layer_leaves_the_other_branches_alone(kind, param, device):
    net = make_net(inputs(x=(1, 2)), layer(kind, "x", "a", param), layer("ReLU", "a", "a"), layer("Power", "x", "b"))
    outputs = net.forward(x=np.array([[-1, 2]]))
    assert (outputs["a"].tolist(), outputs["b"].tolist()) == ([[0, 2]], [[-1, 2]])


def test_flatten_passes_the_gradient_on_to_a_reshape(device):
    reshape = layer("Reshape", "x", "r", "reshape_param { shape { dim: [1, 2, 1] } }")
    net = make_net(FORCE, inputs(x=(1, 2)), reshape, layer("Flatten", "r", "y"))
    assert run(net, [[3, 4]], x=[[1, 2]])[1].tolist() == [[3, 4]]


def test_flatten_passes_the_gradient_on_to_an_lstm(device):
    lstm = layer("LSTM", "x cont", "h", "recurrent_param { num_output: 2 weight_filler { type: 'gaussian' } }")
    gradients = []
    for tail in ([], [layer("Flatten", "h", "y")]):
        caffe.set_random_seed(1)
        net = make_net(FORCE, inputs(x=(3, 1, 2), cont=(3, 1)), lstm, *tail)
        gradients.append(run(net, 1, x=normal(3, 1, 2), cont=[[0], [1], [1]])[1])
    assert gradients[0].all() and np.array_equal(*gradients)


@both_paths
def test_scale_without_propagate_down_adds_nothing_to_a_shared_bottom(tuned):
    first = layer("Scale", "x", "a")
    stopped = layer("Scale", "a", "b", "scale_param { filler { value: 3 } } propagate_down: false")
    net = make_net(inputs(x=(1, 2)), first, stopped, layer("EuclideanLoss", "a b", "loss"), tuned=tuned)
    net.blobs["x"].data[...] = [[1, 2]]
    net.forward()
    net.backward()
    assert net.params["a"][0].diff.tolist() == [-2, -8]  # x * (a - b)


def test_a_loss_keeps_its_weight_when_it_is_consumed_or_in_place(device):
    loss = layer("EuclideanLoss", "x b", "loss")
    net = make_net(FORCE, inputs(x=(1, 1), b=(1, 1)), loss, layer("Power", "loss", "y"))
    net.forward(x=np.array([[3]]), b=np.array([[1]]))
    assert net.backward()["x"].tolist() == [[2]]
    doubled = layer("Power", "y", "y", "loss_weight: 1 power_param { scale: 2 }", name="doubled")
    net = make_net(FORCE, inputs(x=(1,)), layer("Power", "x", "y"), doubled)
    for _ in range(3):
        assert run(net, x=[1])[1].tolist() == net.blobs["y"].diff.tolist() == [2]


def test_without_force_backward_the_inputs_diffs_stay_zero(device):
    net = make_net(inputs(x=(1, 2)), dense("x", "y", 1, "loss_weight: 1"))
    assert not run(net, x=[[3, 4]])[1].any()
    assert net.params["y"][0].diff.tolist() == [[3, 4]]

"""Edits to blobs between passes. The expected values are those of BVLC Caffe, unless a test says otherwise."""

import numpy as np
import pytest

import caffe
from tests.support import FORCE, dense, inputs, layer, make_net

RESHAPE = "reshape_param { shape { dim: [1, -1] } }"
SHARING = [("Split", ""), ("Flatten", ""), ("Reshape", RESHAPE), ("Concat", ""), ("Slice", "")]


def times(bottom, top, factor, name=None):
    return layer("Power", bottom, top, f"power_param {{ scale: {factor} }}", name)


def net_around(kind, more, *after):
    net = make_net(FORCE, inputs(x=(1, 2)), times("x", "a", 2), layer(kind, "a", "b", more), *after, times("b", "y", 3))
    net.forward(x=np.array([[1, 2]]))
    return net


@pytest.mark.parametrize(("kind", "more"), SHARING)
def test_data_is_shared_in_both_directions(kind, more, device):
    net = net_around(kind, more)
    held = net.blobs["a"].data
    for step in range(3):
        held[...] = step
        assert net.forward(start="y")["y"].tolist() == [[3 * step] * 2]
    net.blobs["b"].data[...] = 7
    assert held.tolist() == [[7, 7]]
    net.forward(end="a")
    assert net.blobs["b"].data.tolist() == [[2, 4]]


@pytest.mark.parametrize(("kind", "more"), SHARING)
def test_diffs_are_shared_except_by_split(kind, more, device):
    net = net_around(kind, more)
    net.backward(y=np.array([[1, 1]]))
    net.blobs["b"].diff[...] = 10
    assert net.backward(start="a")["x"].tolist() == [[6 if kind == "Split" else 20] * 2]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_users_batch_is_scored_against_its_own_labels(size, device):
    losses = layer("SoftmaxWithLoss", "s label", "loss"), layer("Accuracy", "s label", "accuracy")
    net = make_net(inputs(x=(2, 3), label=(2,)), times("x", "s", 1), *losses)
    net.forward()
    net.blobs["x"].reshape(size, 3)
    net.blobs["label"].reshape(size)
    net.reshape()
    net.blobs["x"].data[...] = [0, 0, 9]
    net.blobs["label"].set_cpu_data(np.full(size, 2, np.float32))
    assert net.forward(start="s")["accuracy"] == 1


@pytest.mark.parametrize(("kind", "more"), SHARING)
def test_an_in_place_layer_sees_an_edit_of_the_bottom_and_leaves_that_alone(kind, more, device):
    """Caffe's would change the bottom too."""
    net = net_around(kind, more, times("b", "b", -1, name="negate"))
    assert net.blobs["a"].data.tolist() == [[2, 4]]
    net.blobs["a"].data[...] = 5
    assert net.forward(start="negate")["y"].tolist() == [[-15, -15]]
    assert net.blobs["a"].data.tolist() == [[5, 5]]
    assert net.forward(start="y")["y"].tolist() == [[-15, -15]]
    net.forward(end="a")
    assert net.forward(start="negate")["y"].tolist() == [[-6, -12]]


@pytest.mark.parametrize("how", ["edit", "edit and go on", "partial forward"])
def test_backward_reads_the_data_that_the_blobs_hold_now(how, device):
    net = make_net(FORCE, inputs(x=(1, 2)), times("x", "a", 1), layer("ReLU", "a", "a", name="act"), dense("a", "y", 1))
    net.params["y"][0].data[...] = 1
    for _ in range(2):  # The second round runs on plans that were cut to fit.
        net.clear_param_diffs()
        net.forward(x=np.array([[1, 2]]))
        if how == "partial forward":
            net.forward(x=np.array([[-1, 7]]), end="act")
        else:
            net.blobs["a"].data[...] = [0, 7]
        if how == "edit and go on":
            net.forward(start="y")
        assert net.backward(y=np.array([[1]]))["x"].tolist() == [[0, 1]]
        assert net.params["y"][0].diff.tolist() == [[0, 7]]


def test_backward_keeps_a_losss_predictions_and_reads_its_labels_again(device):
    net = make_net(FORCE, inputs(x=(1, 2), label=(1,)), layer("SoftmaxWithLoss", "x label", "loss"))
    net.forward()
    net.blobs["x"].data[...], net.blobs["label"].data[...] = [0, 50], 1
    assert net.backward()["x"].tolist() == [[0.5, -0.5]]


class Square(caffe.Layer):
    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data ** 2

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * bottom[0].data * top[0].diff


def test_a_python_layers_backward_sees_an_edit(device):
    net = make_net(
        FORCE, inputs(x=(1,)), layer("Python", "x", "y", f"python_param {{ module: '{__name__}' layer: 'Square' }}")
    )
    net.forward(x=np.array([3]))
    net.blobs["x"].data[...] = 5
    assert net.backward(y=np.array([1]))["x"] == 10


def test_looking_at_blobs_is_no_edit(device, monkeypatch):
    net = make_net(FORCE, inputs(x=(2, 3)), dense("x", "a", 4), layer("TanH", "a", "a", name="act"), dense("a", "y", 1))
    monkeypatch.setattr(net.passes, "_plain_backward", lambda *arguments, **options: pytest.fail("it left the plan"))
    held = [blob.data for blob in net.blobs.values()]
    for step in range(3):
        held[0][...] = step
        net.forward()
        assert net.backward(y=np.ones((2, 1)))["x"].any()


def test_an_edit_through_an_array_that_is_gone_survives_clearing_the_diffs(device):
    net = make_net(
        inputs(x=(1, 1, 1, 1)), layer("Convolution", "x", "y", "convolution_param { num_output: 1 kernel_size: 1 }")
    )
    weights = net.params["y"][0].data
    net.forward(x=np.ones((1, 1, 1, 1)))
    weights[...] = 4
    del weights
    net.clear_param_diffs()
    assert net.forward()["y"].item() == 4

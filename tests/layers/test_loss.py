import math

import numpy as np
import pytest

from caffe import CaffeError
from tests.layers.support import X, run, run_layer
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal


def test_hinge_loss_gives_the_same_gradient_twice(device):
    net = make_net(FORCE, inputs(x=(1, 2), label=(1,)), layer("HingeLoss", "x label", "y"))
    assert run(net, x=[[0, 0]], label=[1])[1].tolist() == net.backward()["x"].tolist() == [[1, -1]]


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "Accuracy", "HingeLoss", "MultinomialLogisticLoss"])
@pytest.mark.parametrize("label", [3, -1, 1e9, math.nan])
def test_a_label_out_of_range_is_reported_on_any_pass(kind, label, device):
    net = make_net(inputs(x=(2, 3), label=(2,)), layer(kind, "x label", "y"))
    for _ in range(3):  # by now it is a replayed graph
        net.forward()
    net.blobs["label"].data[1] = label
    with pytest.raises(
        CaffeError, match=rf"layer 'y' \({kind}\): label {label:g} is outside the range 0 to 2".replace("+", ".")
    ):
        net.forward()


@pytest.mark.parametrize("weights", ["", "loss_weight: 1 loss_weight: 0"])
def test_softmax_loss_gives_its_probabilities_and_caps_each_term(weights, device):
    net = make_net(inputs(x=(1, 2), label=(1,)), layer("SoftmaxWithLoss", "x label", "y p", weights))
    outputs = net.forward(x=np.array([[0, 1000]]), label=np.array([0]))
    assert (float(outputs["y"]), outputs["p"].tolist()) == (pytest.approx(87.3365), [[0, 1]])


@pytest.mark.parametrize(("label", "param"), [(0, ""), (2, ""), (1, "accuracy_param { ignore_label: 1 }")])
def test_accuracy_is_zero_for_ties_and_for_no_labels_at_all(label, param, device):
    net = make_net(inputs(x=(1, 3), label=(1,)), layer("Accuracy", "x label", "y", param))
    assert run(net, x=[[1, 1, 1]], label=[label])[0] == 0


def test_contrastive_loss_follows_a_growing_batch(device):
    net = make_net(inputs(x=(1, 1), b=(1, 1), label=(1,)), layer("ContrastiveLoss", "x b label", "y"))
    for name in net.inputs:
        net.blobs[name].reshape(1000, 1)
    assert run(net, x=np.full((1000, 1), 2), b=np.zeros((1000, 1)), label=np.ones((1000, 1)))[0] == 2


@pytest.mark.parametrize(
    ("weights", "param", "divisor"),
    [
        (0, "", 2),
        (2, "", 2),
        (1, "", 48),
        (1, "loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 128 }", 128),
    ],
)
def test_smooth_l1_loss(weights, param, divisor, device):
    b, inside, outside = (abs(normal(*X.shape, seed=seed)) for seed in (1, 2, 3))
    d = abs((X - b) * (inside if weights else 1))
    terms = np.where(d < 1 / 4, 2 * d**2, d - 1 / 8) * (outside if weights == 2 else 1)
    given = dict(list({"inside": inside, "outside": outside}.items())[:weights])
    found = run_layer("SmoothL1Loss", f"smooth_l1_loss_param {{ sigma: 2 }} {param}", a=X, b=b, **given)
    assert_close(found, terms.sum() / divisor)


def test_class_weighting(device):
    param = "loss_param { weight_by_label_freqs: true class_weighting: [1, 10] ignore_label: 2 }"
    found = run_layer("SoftmaxWithLoss", param, x=np.log([[1, 3], [1, 3], [1, 3]]), labels=np.array([0, 1, 2]))
    assert_close(found, -(np.log(1 / 4) + 10 * np.log(3 / 4)) / 2)


def test_center_loss_moves_the_centres_by_the_papers_rule(device):
    loss = layer("CenterLoss", "x labels", "y", "center_loss_param { num_output: 3 } loss_weight: 0.1")
    net, x = make_net(FORCE, inputs(x=(3, 1), labels=(3,)), loss), np.array([[2], [5], [9]])
    net.params["y"][0].data[:, 0] = 1, 2, 3
    assert_close(net.forward(x=x, labels=np.array([0, 0, 2]))["y"], (1 + 16 + 36) / 6)
    assert_close(net.backward()["x"][:, 0], np.array([1, 4, 6]) * 0.1 / 3)
    assert_close(net.params["y"][0].diff[:, 0], [-5 / 3, 0, -6 / 2])

"""The kernels of SoftmaxWithLoss and Accuracy against the plain layers in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal

CLASSES = st.sampled_from([1, 2, 21, 64, 150])
POSITIONS = st.sampled_from([((), ()), ((1, 1), (1,)), ((5, 7), (5, 7)), ((40, 50), (1, 40, 50)), ((3, 4, 5), (12, 5))])


def loss_net(scores, labels, more="", **options):
    return make_net(FORCE, inputs(x=scores, label=labels), layer("SoftmaxWithLoss", "x label", "y", more), **options)


@given(
    CLASSES, POSITIONS, st.sampled_from(["VALID", "FULL", "BATCH_SIZE", "NONE"]), st.sampled_from([None, 0, 255, -1])
)
def test_the_loss_and_its_gradient(device, classes, positions, normalization, ignored):
    x, rng = 4 * normal(3, classes, *positions[0]), np.random.default_rng(0)
    labels = rng.choice([*range(classes), *[ignored] * classes * (ignored is not None)], (3, *positions[1]))
    ignoring = "" if ignored is None else f"ignore_label: {ignored}"
    more, results = f"loss_weight: 0.5 loss_param {{ normalization: {normalization} {ignoring} }}", []
    for precision in ("fp32", "fp64"):
        net = loss_net(x.shape, labels.shape, more, precision=precision)
        for _ in range(3):  # The first pass, the capture and a replay.
            net.forward(x=x, label=labels)
            net.backward()
        results.append([net.blobs["y"].data, net.blobs["x"].diff])
    for found, wanted in zip(*results, strict=True):
        assert_close(found, wanted)


@given(CLASSES, POSITIONS, st.sampled_from([1, 2, 20]), st.sampled_from([0, 255]))
def test_accuracy_with_many_ties(device, classes, positions, top_k, ignored):
    x = np.round(2 * normal(3, classes, *positions[0]))
    labels = np.random.default_rng(0).choice([*range(classes), ignored], (3, *positions[1]))
    param = f"accuracy_param {{ top_k: {min(top_k, classes)} ignore_label: {ignored} }}"
    scoring = layer("Accuracy", "x label", "y", param)
    nets = (make_net(inputs(x=x.shape, label=labels.shape), scoring, precision=each) for each in ("fp32", "fp64"))
    assert_close(*(net.forward(x=x, label=labels)["y"] for net in nets), 1e-7)


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "Accuracy"])
@pytest.mark.parametrize("bad", [-1, 5, np.nan])
def test_a_bad_label_among_many_is_reported(device, kind, bad):
    labels = np.ones(9000)
    labels[7777] = bad
    net = make_net(FORCE, inputs(x=(9000, 5), label=labels.shape), layer(kind, "x label", "y"))
    with pytest.raises(caffe.CaffeError, match=f"label {bad} is outside the range 0 to 4"):
        net.forward(x=normal(9000, 5), label=labels)


@pytest.mark.parametrize("tuned", [True, False])
def test_an_ignored_label_passes_nothing_back_whatever_its_scores(device, tuned):
    net = loss_net((2, 2), (2,), "loss_param { ignore_label: 9 }", tuned=tuned)
    net.forward(x=np.array([[np.nan, 1], [0, 0]]), label=np.array([9, 1]))
    assert net.backward()["x"].tolist() == [[0, 0], [0.5, -0.5]]

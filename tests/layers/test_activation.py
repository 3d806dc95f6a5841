import math

import numpy as np
import pytest

import caffe
from tests.layers.support import X, both_paths, run, run_layer
from tests.support import FORCE, assert_close, conv, inputs, layer, make_net, normal


@both_paths
def test_dropout_draws_a_new_mask_on_each_pass_and_reuses_it_backward(tuned, device):
    dropout = layer("Dropout", "x", "y", "dropout_param { dropout_ratio: 0.2 }")
    net = make_net(FORCE, inputs(x=(4, 50, 10, 10)), dropout, phase=caffe.TRAIN, tuned=tuned)
    net.blobs["x"].data[...] = net.blobs["y"].diff[...] = 1
    masks = []
    for _ in range(5):  # On a GPU the later ones are replays of one graph.
        masks.append(net.forward()["y"].copy())
        assert np.array_equal(net.backward()["x"], masks[-1])
        assert np.unique(masks[-1]).tolist() == [0, 1.25] and masks[-1].mean() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(np.reshape(masks, (5, -1))) - np.eye(5)).max() < 0.03


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Swish", "swish_param { beta: 2 }", lambda x: x / (1 + np.exp(-2 * x))),
        ("Clip", "clip_param { min: -1 max: 0.5 }", lambda x: np.minimum(np.maximum(x, -1), 0.5)),
        ("Sigmoid", "", lambda x: np.exp(-np.logaddexp(0, -x))),
        ("Softmax", "", lambda x: np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True))),
    ],
)
def test_functions_hold_from_tiny_to_huge_values(kind, param, expected, device):
    x = normal(7, 33) * np.float32(10.0 ** np.arange(-4, 3))[:, None]
    with np.errstate(over="ignore"):
        wanted = expected(x.astype(float))
    found = make_net(inputs(x=x.shape), layer(kind, "x", "y", param)).forward(x=x)["y"]
    np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=1e-35)


def test_derivatives_at_zero_are_not_nan(device):
    cube = make_net(FORCE, inputs(x=(2,)), layer("Power", "x", "y", "power_param { power: 3 }"))
    assert run(cube, 1, x=[0, 2])[1].tolist() == [0, 12]
    product = layer("Eltwise", "x b", "y", "eltwise_param { operation: PROD stable_prod_grad: false }")
    assert run(make_net(FORCE, inputs(x=(2,), b=(2,)), product), 1, x=[0, 2], b=[5, 0])[1].tolist() == [5, 0]


def test_a_fused_relu_shows_nan(device):
    net = make_net(inputs(x=(2, 32, 9, 9)), conv("x", "y", 32), layer("ReLU", "y", "y", name="relu"))
    assert np.isnan(net.forward(x=np.full((2, 32, 9, 9), math.nan))["y"]).all()


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("ReLU6", "", X.clip(0, 6)),
        ("ReLU6", "relu6_param { negative_slope: 0.1 }", np.where(X < 0, X / 10, X.clip(0, 6))),
        ("ELU", "elu_param { alpha: 2 lambda: 3 }", 3 * np.where(X > 0, X, 2 * np.expm1(X))),
        ("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }", 0.7 * X),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_forks_formulas(kind, param, expected, device):
    assert_close(run_layer(kind, param, x=X), expected)


def test_dropout_without_scaling_and_in_test(device):
    ones = np.ones((50, 40))
    unscaled = layer("Dropout", "x", "y", "dropout_param { scale_train: false }")
    net = make_net(inputs(x=ones.shape), unscaled, phase=caffe.TRAIN)
    assert np.unique(net.forward(x=ones)["y"]).tolist() == [0, 1]
    sampled = [run_layer("Dropout", "dropout_param { sample_weights_test: true random_seed: 5 }", x=ones) for _ in "ab"]
    assert np.unique(sampled[0]).tolist() == [0, 2] and np.array_equal(*sampled)

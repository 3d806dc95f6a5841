"""Layers that run as formulas, against their plain definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.test_against_plain import channels, check, sides
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal

NEURONS = [
    *((kind, "") for kind in ("AbsVal", "BNLL", "ELU", "Exp", "Log", "Power", "Swish", "TanH")),
    *(("Power", f"power_param {{ power: {power} }}") for power in (-3, -1, -0.75, -0.5, 0.5, 1.7, 2)),
]


def check_values(kind, param, values):
    x, results = np.array([values], np.float32), []
    for tuned in (True, False):
        net = make_net(FORCE, inputs(x=x.shape), layer(kind, "x", "y", param), tuned=tuned)
        results.append([net.forward(x=x)["y"], net.backward(y=np.ones(x.shape))["x"][~np.isnan(x)]])
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("kind", "param"), NEURONS)
def test_special_values(device, kind, param):
    check_values(kind, param, [0, 1e-10, -50, 50, 88.5, 95, np.nan, -1, 1, 3])


@pytest.mark.parametrize("kind", ["AbsVal", "ELU", "Swish", "Power"])
def test_values_next_to_zero(device, kind):
    check_values(kind, "", [-0.0, 1e-30])


@pytest.mark.parametrize(
    ("kind", "function", "x"),
    [
        ("Log", np.log, np.r_[np.geomspace(1e-45, 3.4e38, 5000), np.linspace(0.5, 2, 1001), np.inf]),
        ("Exp", np.exp, np.linspace(-87, 88.7, 5000)),
        ("BNLL", lambda x: np.logaddexp(0, x), np.linspace(-80, 100, 5000)),
    ],
)
def test_every_digit_over_the_whole_range(device, kind, function, x):
    x = x[None].astype(np.float32)
    y = make_net(inputs(x=x.shape), layer(kind, "x", "y")).forward(x=x)["y"]
    np.testing.assert_allclose(y, function(x.astype(float)), rtol=6e-7)


@given(channels, sides, st.booleans(), st.booleans())
def test_mean_and_variance(device, depth, side, across, variance):
    param = f"mvn_param {{ across_channels: {across} normalize_variance: {variance} }}"
    check((3, depth, side + 1, 3 * side), layer("MVN", "x", "y", param))


@given(channels.filter(lambda depth: depth > 1), sides, st.booleans())
def test_normalize(device, depth, side, across):
    param = f"norm_param {{ across_spatial: {across} channel_shared: false }}"
    check((3, depth, side, side + 1), layer("Normalize", "x", "y", param))


@given(channels, sides, st.sampled_from([1, 3, 5]), st.sampled_from([0.75, 0.6, 1]))
def test_response_within_a_channel(device, depth, side, size, beta):
    param = f"lrn_param {{ norm_region: WITHIN_CHANNEL local_size: {size} beta: {beta} }}"
    check((2, depth, side, side + 1), layer("LRN", "x", "y", param))


@given(channels, sides, st.sampled_from(["SUM", "ASUM", "SUMSQ", "MEAN"]), st.integers(0, 3))
def test_reduction(device, depth, side, operation, axis):
    param = f"reduction_param {{ operation: {operation} axis: {axis} }}"
    check((3, depth, side, side + 1), layer("Sigmoid", "x", "s"), layer("Reduction", "s", "y", param))


@given(channels, sides, st.sampled_from(["EuclideanLoss", "SigmoidCrossEntropyLoss", "SmoothL1Loss"]))
def test_losses_that_sum_over_elements(device, depth, side, kind):
    check((2, depth, side, side + 1), layer("Sigmoid", "x", "t"), layer(kind, "x t", "y"))


@given(st.sampled_from([1, 2, 70, 3000]), st.sampled_from([1, 2, 33, 2500]), st.booleans())
def test_contrastive_loss(device, pairs, length, legacy):
    lines = [layer("TanH", "x", "t"), layer("Reduction", "x", "labels", "reduction_param { axis: 1 coeff: 0.2 }")]
    param = f"contrastive_loss_param {{ margin: {length**0.5} legacy_version: {legacy} }}"
    check((pairs, length), *lines, layer("ContrastiveLoss", "x t labels", "y", param))


def test_a_sum_of_millions_keeps_its_digits(device):
    x = 1 + normal(3, 2049, 1025) / 100
    assert_close(make_net(inputs(x=x.shape), layer("Reduction", "x", "y")).forward(x=x)["y"], x.sum(dtype=float), 1e-6)

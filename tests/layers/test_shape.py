import numpy as np
import pytest

from tests.layers.support import X, assert_refused, run, run_layer
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal

OPENCV_REORG = [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]


def test_a_filter_that_selects_nothing_gives_no_loss_and_no_gradient(device):
    layers = layer("Filter", "x label keep", "some theirs"), conv("some", "c", 4), dense("c", "d", 3)
    loss = layer("SoftmaxWithLoss", "d theirs", "y")
    net = make_net(FORCE, inputs(x=(2, 2, 3, 3), label=(2,), keep=(2,)), *layers, loss)
    y, dx = run(net, x=normal(2, 2, 3, 3), label=[0, 1], keep=[0, 1])
    assert y > 0 and dx[1].all() and not dx[0].any()
    y, dx = run(net, x=normal(2, 2, 3, 3), label=[0, 1], keep=[0, 0])
    assert y == 0 and not dx.any() and net.blobs["c"].data.shape == (0, 4, 3, 3)


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Permute", "permute_param { order: [0, 2, 3, 1] }", np.einsum("nchw->nhwc", X)),
        ("Permute", "permute_param { order: 2 }", np.einsum("nchw->hncw", X)),
        ("Transpose", "transpose_param { dim: [3, 2, 0, 1] }", np.einsum("nchw->whnc", X)),
        ("Reverse", "reverse_param { axis: 2 }", X[:, :, ::-1]),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }", X[:, [0, 4, 1, 5, 2, 6, 3, 7]]),
        ("CropCenter", "crop_center_param { crop_size: [0, 3, 1, 2] }", X[:, 3:5, 1:3, 2:4]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_forks_formulas(kind, param, expected, device):
    assert_close(run_layer(kind, param, x=X), expected)


def test_reorg_is_darknets(device):
    x = np.arange(16).reshape(1, 4, 2, 2)
    assert run_layer("Reorg", "reorg_param { stride: 2 }", x=x).ravel().tolist() == OPENCV_REORG
    wide = run_layer("Reorg", "reorg_param { stride: 2 reverse: true }", x=X)
    for down, across in np.ndindex(2, 2):
        assert np.array_equal(wide[:, :, down::2, across::2], X[:, 4 * down + 2 * across :][:, :2])


@pytest.mark.parametrize(
    ("kind", "param", "complaint"),
    [
        ("Permute", "permute_param { order: [0, 0] }", r"\[0, 0\] is no order of the axes of 2x8x4x6"),
        ("Permute", "permute_param { order: 4 }", "no order of the axes"),
        ("ShuffleChannel", "shuffle_channel_param { group: 3 }", "group 3 must divide the channels"),
        ("Reorg", "reorg_param { stride: 4 }", "a multiple of 16 channels"),
        ("CropCenter", "crop_center_param { crop_size: [0, 0, 2, 0] }", "leaves nothing of 2x8x4x6"),
    ],
)
def test_mistakes_are_named(kind, param, complaint):
    assert_refused(kind, param, complaint)


@pytest.mark.parametrize(
    ("kind", "param", "shares"),
    [
        ("Permute", "", True),
        ("Permute", "permute_param { order: [0, 1] }", True),
        ("Transpose", "transpose_param { dim: [0, 1, 2] }", True),
        ("Permute", "permute_param { order: [0, 2] }", False),
    ],
)
def test_a_partial_pass_sees_through_only_the_identity_order(kind, param, shares, device):
    double, triple = (f"power_param {{ scale: {factor} }}" for factor in (2, 3))
    layers = layer("Power", "x", "a", double), layer(kind, "a", "b", param), layer("Power", "b", "y", triple)
    net = make_net(FORCE, inputs(x=(1, 2, 2)), *layers)
    ones = np.ones((1, 2, 2), np.float32)
    net.forward(x=ones)
    net.backward(y=ones)
    net.blobs["b"].diff[...] = 5
    assert (net.backward(start="a")["x"] == (10 if shares else 6)).all()
    net.blobs["a"].data[...] = 7
    assert (net.forward(start="y")["y"] == (21 if shares else 6)).all()

"""Convolution keeps what the plain sum keeps on real images: zeros, ties, and the surroundings of odd values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_kernels.cpu.conv import winograd_setup
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal

ODD = [np.nan, np.inf, -np.inf, -3.4e38, 1e7, -9999, 1000]
filter_sizes, kinds = st.sampled_from([3, 5]), st.sampled_from(["Convolution", "Deconvolution"])


@pytest.fixture(autouse=True)
def winograd_at_any_size(monkeypatch):
    monkeypatch.setattr(winograd_setup, "_TRANSFORM_COST", -1e6)


def passes(x, taps, dy=None, weights=None, kind="Convolution", **options):
    """y, dx and the weights' gradient of a convolution that keeps the shape."""
    depth = x.shape[1]
    param = f"convolution_param {{ num_output: {depth} kernel_size: {taps} pad: {taps // 2} bias_term: false }}"
    net = make_net(FORCE, inputs(x=x.shape), layer(kind, "x", "y", param), **options)
    (filters,) = net.params["y"]
    filters.data[...] = normal(*filters.shape, seed=1) / (taps * depth**0.5) if weights is None else weights
    with np.errstate(all="ignore"):
        y = net.forward(x=x)["y"]
        return y, net.backward(y=normal(*x.shape, seed=2) if dy is None else dy)["x"], filters.diff


@st.composite
def rectangles(draw, side):
    """One of at least 5×5, anywhere in a square."""
    top, left = (draw(st.integers(0, side - 5)) for _ in "hw")
    return ..., slice(top, draw(st.integers(top + 5, side))), slice(left, draw(st.integers(left + 5, side)))


@given(kinds, filter_sizes, rectangles(22))
def test_a_window_of_zeros_gives_zero(device, kind, taps, region):
    x = normal(2, 40, 22, 22)
    x[region] = 0
    found, wanted = (passes(x, taps, dy=x, kind=kind, precision=each) for each in ("fp32", "fp64"))
    for ours, exact in zip(found[:2], wanted[:2], strict=True):
        assert (exact == 0).any() and not ours[exact == 0].any()
        assert_close(ours, exact)


@given(kinds, filter_sizes, rectangles(22), st.sampled_from([(1, 1), (22, 1), (1, 22)]))
def test_equal_windows_give_equal_results(device, kind, taps, region, pattern):
    """The region is flat, or has stripes."""
    x = normal(2, 40, 22, 22)
    x[region] = np.broadcast_to(normal(2, 40, *pattern, seed=3), x.shape)[region]
    found, wanted = (passes(x, taps, kind=kind, precision=each)[0] for each in ("fp32", "fp64"))
    for axis in (2, 3):
        assert not np.diff(found, axis=axis)[abs(np.diff(wanted, axis=axis)) < 1e-13].any()
    assert_close(found, wanted)


@given(filter_sizes, st.sampled_from(ODD), st.integers(0, 17), st.integers(0, 17))
def test_an_odd_value_reaches_only_its_window(device, taps, odd, row, column):
    x = normal(1, 40, 18, 18)
    x[0, 5, row, column] = odd
    found, wanted = (passes(x, taps, dy=x, precision=each) for each in ("fp32", "fp64"))
    is_near = np.outer(*(abs(np.arange(18) - centre) <= taps // 2 for centre in (row, column)))
    for ours, exact in zip(found[:2], wanted[:2], strict=True):
        np.testing.assert_allclose(ours[..., ~is_near], exact[..., ~is_near], rtol=0, atol=1e-4)
        np.testing.assert_allclose(ours[..., is_near], exact[..., is_near], rtol=0, atol=1e-5 * min(1e39, abs(odd)))


@given(filter_sizes, st.sampled_from(ODD), st.integers(2, 15), st.integers(2, 15))
def test_a_masked_no_data_marker_leaves_the_weights_gradient_alone(device, taps, odd, row, column):
    x, dy = normal(1, 40, 18, 18), normal(1, 40, 18, 18, seed=2)
    x[0, 5, row, column], dy[..., row - 2 : row + 3, column - 2 : column + 3] = odd, 0
    found, wanted = (passes(x, taps, dy=dy, precision=each)[2] for each in ("fp32", "fp64"))
    np.testing.assert_array_equal(np.isnan(found), np.isnan(wanted))
    assert_close(np.nan_to_num(found), np.nan_to_num(wanted))


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("spread", [1e4, 1e7, 1e12, 1e30])
@pytest.mark.parametrize("is_diagonal", [False, True])
def test_channels_in_unlike_units_keep_the_bound(device, kind, taps, spread, is_diagonal):
    units = np.random.default_rng(0).permutation(np.geomspace(spread**-0.5, spread**0.5, 64, dtype=np.float32))
    weights = normal(64, 64, taps, taps) * (np.eye(64, dtype=np.float32)[..., None, None] if is_diagonal else 1)
    weights /= units.reshape((1, 64, 1, 1) if kind == "Convolution" else (64, 1, 1, 1))
    x = normal(3, 64, 12, 12) * units.reshape(64, 1, 1)
    found, wanted = (passes(x, taps, weights=weights, kind=kind, precision=each) for each in ("fp32", "fp64"))
    for ours, exact in zip(found, wanted, strict=True):
        assert_close(ours, exact)

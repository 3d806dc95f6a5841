import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe import CaffeError
from tests.layers.support import X, assert_refused, both_paths, layer_net, run, run_layer
from tests.support import FORCE, assert_close, conv, inputs, layer, make_net, normal


def test_stochastic_pooling_picks_in_proportion_and_tests_with_the_expectation(device):
    lines = (
        inputs(x=(20_000, 1, 1, 2)),
        layer("Pooling", "x", "y", "pooling_param { pool: STOCHASTIC global_pooling: true }"),
    )
    x = np.tile([1, 3], (20_000, 1, 1, 1))
    picks = make_net(*lines, phase=caffe.TRAIN).forward(x=x)["y"]
    assert np.unique(picks).tolist() == [1, 3] and np.mean(picks == 3) == pytest.approx(0.75, abs=0.01)
    assert (make_net(*lines).forward(x=x)["y"] == 2.5).all()


def test_pooling_can_round_down():
    net = make_net(
        inputs(x=(1, 1, 8, 8)),
        layer("Pooling", "x", "y", "pooling_param { kernel_size: 3 stride: 2 round_mode: FLOOR }"),
    )
    assert net.blobs["y"].shape == (1, 1, 3, 3)


def pooling(shape, param, **options):
    return make_net(FORCE, inputs(x=shape), layer("Pooling", "x", "y", f"pooling_param {{ {param} }}"), **options)


@both_paths
@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_a_window_outside_the_input_gives_zero_and_passes_no_gradient(method, tuned, device):
    net = pooling((1, 1, 1, 4), f"pool: {method} kernel_size: 1 stride: 2", tuned=tuned)
    y, dx = run(net, 1, x=[[[[-1, -2, -3, -4]]]])
    assert (y.ravel().tolist(), dx.ravel().tolist()) == ([-1, -3, 0], [1, 0, 1, 0])


@both_paths
def test_pooling_rounds_up_and_counts_padding_but_not_overhang(tuned, device):
    y, _ = run(pooling((1, 1, 4, 4), "pool: AVE kernel_size: 3 stride: 2 pad: 1", tuned=tuned), x=np.ones((1, 1, 4, 4)))
    assert_close(y[0, 0], np.outer([2 / 3, 1, 1 / 2], [2 / 3, 1, 1 / 2]))


@both_paths
@pytest.mark.parametrize("place", range(4))
def test_max_pooling_shows_nan(place, tuned, device):
    x = np.where(np.arange(4) == place, math.nan, 1).reshape(1, 1, 2, 2)
    assert np.isnan(run(pooling(x.shape, "kernel_size: 2", tuned=tuned), x=x)[0]).all()


def test_a_kernel_too_large_by_less_than_the_stride_gives_one_output(device):
    param = "convolution_param { num_output: 1 kernel_size: 3 stride: 2 weight_filler { value: 1 } }"
    net = make_net(inputs(x=(1, 1, 2, 2)), layer("Convolution", "x", "y", param))
    assert run(net, x=[[[[1, 2], [3, 4]]]])[0].tolist() == [[[[10]]]]


@pytest.mark.parametrize("limit", [1, 700, 3000])
def test_a_convolution_too_large_to_unfold_runs_in_chunks(limit, monkeypatch, device):
    results = []
    for chunk in (1 << 24, limit):
        monkeypatch.setattr("caffe_layers.vision.filter_bank.MAX_COLUMN_VALUES", chunk)
        caffe.set_random_seed(1)
        net = make_net(FORCE, inputs(x=(3, 4, 7, 6)), conv("x", "y", 6, "kernel_size: 3 pad: 1 group: 2"), tuned=False)
        results.append([*run(net, normal(3, 6, 7, 6, seed=1), x=normal(3, 4, 7, 6)), net.params["y"][0].diff])
    for whole, chunked in zip(*results, strict=True):
        assert_close(chunked, whole)


def test_a_1080p_convolution_whose_windows_hold_more_than_2_to_the_31_values():
    param = "convolution_param { num_output: 16 kernel_size: 5 pad: 2 weight_filler { value: 1 } }"
    net = make_net(inputs(x=(1, 64, 1080, 1920)), layer("Convolution", "x", "y", param))
    net.blobs["x"].data[...] = 1
    assert_close(net.forward()["y"][0, -1, -3:, -1], [64 * 5 * 3, 64 * 4 * 3, 64 * 3 * 3])


def test_a_stride_far_beyond_the_input_gives_the_first_window_alone():
    param = "convolution_param { kernel_size: 2 stride: 2147483647 weight_filler { value: 1 } }"
    x = normal(1, 4, 3, 3)
    assert_close(run_layer("ConvolutionDepthwise", param, x=x), x[..., :2, :2].sum((2, 3), keepdims=True))


@pytest.mark.parametrize(
    ("kind", "param"),
    [
        ("Convolution", "convolution_param { num_output: 1 kernel_size: 3 dilation: 30000 pad: 30000 }"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 4294967295 }"),
    ],
)
def test_windows_that_cover_more_than_a_blob_can_hold_are_refused(kind, param):
    with pytest.raises(CaffeError, match=r"layer 'y'.*its windows cover \d+x\d+, over the limit"):
        run_layer(kind, param, x=normal(1, 1, 3, 3))


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Upsample", "upsample_param { scale: 3 }", X.repeat(3, 2).repeat(3, 3)),
        (
            "Pooling",
            "pooling_param { kernel_size: 4 stride: 3 ceil_mode: false }",
            X[..., :4].max((2, 3), keepdims=True),
        ),
        (
            "Pooling",
            "pooling_param { pool: AVE kernel_size: 8 stride: 8 pad: 2 avg_include_pad: false }",
            X.mean((2, 3), keepdims=True),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_forks_formulas(kind, param, expected, device):
    assert_close(run_layer(kind, param, x=X), expected)


@pytest.mark.parametrize(
    ("kind", "more"), [("DepthwiseConvolution", "num_output: 8 group: 8"), ("ConvolutionDepthwise", "")]
)
def test_depthwise_spellings(kind, more, device):
    net = layer_net(kind, f"convolution_param {{ kernel_h: 4 kernel_w: 6 {more} }}", x=X)
    net.params["y"][0].data[...] = weights = normal(8, 1, 4, 6, seed=1)
    assert_close(net.forward(x=X)["y"][:, :, 0, 0], np.einsum("nchw,chw->nc", X, weights[:, 0]))


@given(st.tuples(*[st.integers(1, 9)] * 4), st.integers(0, 2), st.integers(0, 1))
def test_interp_is_linear_between_the_corners(sizes, before, after):
    x = normal(1, 2, sizes[0] + before + after, sizes[1] + before + after)
    expected = x[:, :, before:, before:][:, :, : sizes[0], : sizes[1]]
    for axis in (2, 3):
        known, wanted = np.arange(sizes[axis - 2]), np.linspace(0, sizes[axis - 2] - 1, sizes[axis])
        expected = np.apply_along_axis(
            lambda line, at, known: np.interp(at, known, line), axis, expected, wanted, known
        )
    param = f"interp_param {{ height: {sizes[2]} width: {sizes[3]} pad_beg: {-before} pad_end: {-after} }}"
    assert_close(run_layer("Interp", param, x=x), expected, floor=1)


@pytest.mark.parametrize("special", [1.0, np.inf, np.nan])
@pytest.mark.parametrize(("size", "resized"), [(3, 9), (9, 3), (5, 9), (9, 5), (1, 4), (4, 1), (2, 17)])
def test_plain_interp_spreads_a_value_only_where_its_weight_is_not_zero(size, resized, special, device):
    weights = np.array([np.interp(np.linspace(0, size - 1, resized), np.arange(size), row) for row in np.eye(size)])
    weights = np.kron(weights, weights)  # from each pixel of the bottom to each of the top
    planes = max(weights.shape)  # Each plane has the value at one pixel at most.
    x, dy = (np.where(np.eye(planes, n * n), special, 0).reshape(1, planes, n, n) for n in (size, resized))
    param = f"interp_param {{ height: {resized} width: {resized} }}"
    y, dx = run(make_net(FORCE, inputs(x=x.shape), layer("Interp", "x", "y", param), tuned=False), dy, x=x)
    for found, matrix in ((y, weights), (dx, weights.T)):
        expected = np.where(matrix > 0, special, 0) * np.where(matrix > 0, matrix, 1)
        np.testing.assert_allclose(found.reshape(planes, -1)[: len(matrix)], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("fields", "size"),
    [("zoom_factor: 8", (25, 41)), ("shrink_factor: 2", (2, 3)), ("shrink_factor: 2 zoom_factor: 3", (4, 7))],
)
def test_interp_by_factors(fields, size):
    assert run_layer("Interp", f"interp_param {{ {fields} }}", x=X).shape[2:] == size


def test_upsample_puts_each_maximum_back_where_pooling_found_it(device):
    pool = layer("Pooling", "x", "small mask", "pooling_param { kernel_size: 2 stride: 2 }")
    net = make_net(inputs(x=X.shape), pool, layer("Upsample", "small mask", "y"))
    maxima = X.reshape(2, 8, 2, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
    assert np.array_equal(net.forward(x=X)["y"], np.where(maxima == X, X, 0))
    with pytest.raises(caffe.CaffeError, match="position 96 is outside the range 0 to 95"):
        run_layer("Upsample", x=X, mask=np.full(X.shape, 96))


@pytest.mark.parametrize(
    ("kind", "param", "complaint"),
    [
        ("Upsample", "upsample_param { upsample_h: 8 upsample_w: 8 }", "need a pooling's positions"),
        ("Interp", "", "give height and width"),
        ("ConvolutionDepthwise", "convolution_param { kernel_size: 1 num_output: 16 }", "keeps its 8 channels"),
        ("Pooling", "pooling_param { kernel_size: 2 ceil_mode: true round_mode: FLOOR }", "disagree"),
        ("Pooling", "pooling_param { kernel_size: 2 torch_pooling: true }", "torch_pooling would change the results"),
    ],
)
def test_mistakes_are_named(kind, param, complaint):
    assert_refused(kind, param, complaint)

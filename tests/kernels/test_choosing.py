"""The kernels that give indices or follow them, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from tests.kernels.test_against_plain import channels
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal


@given(st.sampled_from([1, 2, 21, 70, 1500]), st.integers(1, 7), st.sampled_from([1, 3]), st.booleans())
def test_argmax_with_many_ties(device, length, top_k, axis, values):
    top_k, x = min(top_k, length), np.moveaxis(np.round(2 * normal(2, 3, 5, length)), 3, axis)
    x[x < -2] = -np.inf
    param = f"argmax_param {{ axis: {axis} top_k: {top_k} out_max_val: {values} }}"
    y = make_net(inputs(x=x.shape), layer("ArgMax", "x", "y", param)).forward(x=x)["y"]
    best = np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(top_k), axis)
    np.testing.assert_array_equal(y, np.take_along_axis(x, best, axis) if values else best)


@given(channels, st.sampled_from([1, 7, 300]))
def test_embedding_with_repeated_indices(device, outputs, rows):
    indices, dy = np.random.default_rng(0).integers(rows, size=(20, 9)), normal(20, 9, outputs)
    param = f"embed_param {{ input_dim: {rows} num_output: {outputs} }}"
    net = make_net(FORCE, inputs(x=indices.shape), layer("Embed", "x", "y", param))
    table, bias = net.params["y"]
    table.data[...], bias.data[...] = normal(rows, outputs, seed=1), normal(outputs, seed=2)
    for _ in range(3):
        y, _ = net.forward(x=indices)["y"], net.backward(y=dy)
    assert_close(y, table.data[indices] + bias.data)
    assert_close(table.diff, 3 * np.eye(rows)[indices.ravel()].T @ dy.reshape(-1, outputs))
    assert_close(bias.diff, 3 * dy.sum(axis=(0, 1)), floor=1)


@pytest.mark.parametrize("index", [-1, 4, np.nan])
def test_an_index_outside_the_batch_is_an_error_for_that_pass_alone(device, index):
    net, x = make_net(inputs(x=(4, 6), which=(2,)), layer("BatchReindex", "x which", "y")), normal(4, 6)
    with pytest.raises(caffe.CaffeError, match=f"index {index:g} is outside the range 0 to 3"):
        net.forward(x=x, which=np.array([1, index]))
    np.testing.assert_array_equal(net.forward(x=x, which=np.array([3, 0]))["y"], x[[3, 0]])

import numpy as np
import pytest

import caffe
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_recurrent_state_carries_over_from_pass_to_pass(kind, device):
    def net(steps):
        caffe.set_random_seed(1)
        param = "recurrent_param { num_output: 3 weight_filler { type: 'gaussian' } }"
        return make_net(inputs(x=(steps, 2, 4), cont=(steps, 2)), layer(kind, "x cont", "y", param))

    x, cont, stepping = normal(6, 2, 4), np.array([[0, 0], [1, 1], [1, 1], [1, 0], [1, 1], [1, 1]]), net(1)
    one_at_a_time = [stepping.forward(x=x[t : t + 1], cont=cont[t : t + 1])["y"][0].copy() for t in range(6)]
    assert_close(one_at_a_time, net(6).forward(x=x, cont=cont)["y"])


@pytest.mark.parametrize("size", [1e-4, 1, 30], ids=["tiny", "usual", "saturated"])
def test_an_lstm_in_float32_follows_float64_through_changing_batches(size, device):
    param = "recurrent_param { num_output: 21 }"
    lines = FORCE, inputs(x=(5, 3, 4), cont=(5, 3)), layer("LSTM", "x cont", "y", param)
    results = []
    for precision in ("fp32", "fp64"):
        net, found = make_net(*lines, precision=precision), []
        for index, blob in enumerate(net.params["y"]):
            blob.data[...] = normal(*blob.shape, seed=index) * (0.2 if index == 2 else size)
        for seed, shape in enumerate([(5, 3), (5, 3), (2, 7), (4, 3)]):
            net.blobs["x"].reshape(*shape, 4)
            net.blobs["cont"].reshape(*shape)
            found.append(net.forward(x=normal(*shape, 4, seed=seed), cont=normal(*shape) > -1)["y"].copy())
            found.append(net.backward(y=normal(*shape, 21))["x"].copy())
        results.append(found + [blob.diff for blob in net.params["y"]])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 2e-5)

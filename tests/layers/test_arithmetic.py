import math

import pytest

from caffe import CaffeError
from tests.layers.support import X, both_paths, run, run_layer
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal


def test_in_place_eltwise_keeps_its_first_term(device):
    net = make_net(inputs(x=(2,), b=(2,)), layer("Eltwise", "x b", "x"))
    assert run(net, x=[1, 2], b=[10, 20])[0].tolist() == [11, 22]


@both_paths
def test_scale_accumulates_its_gradient_at_batch_size_one(tuned, device):
    net = make_net(FORCE, inputs(x=(1, 2)), layer("Scale", "x", "y"), tuned=tuned)
    run(net, 1, x=[[2, 3]])
    net.backward()
    assert net.params["y"][0].diff.tolist() == [4, 6]


def test_an_embed_index_out_of_range_is_reported(device):
    net = make_net(inputs(x=(1,)), layer("Embed", "x", "y", "embed_param { input_dim: 4 num_output: 2 }"))
    with pytest.raises(CaffeError, match="index 4 is outside the range 0 to 3"):
        run(net, x=[4])


def test_argmax_ties_go_to_the_highest_index(device):
    net = make_net(inputs(x=(1, 4)), layer("ArgMax", "x", "y", "argmax_param { top_k: 4 }"))
    assert run(net, x=[[5, -math.inf, 5, -math.inf]])[0].tolist() == [[[2, 0, 3, 1]]]


def test_axpy(device):
    a, z = normal(2, 8, 1, 1, seed=1), normal(*X.shape, seed=2)
    assert_close(run_layer("Axpy", a=a, x=X, z=z), a * X + z)

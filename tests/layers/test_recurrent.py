import numpy as np
import pytest

import caffe
from tests.support import assert_close, inputs, layer, make_net, normal


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_recurrent_state_carries_over_from_pass_to_pass(kind, device):
    def net(steps):
        caffe.set_random_seed(1)
        param = "recurrent_param { num_output: 3 weight_filler { type: 'gaussian' } }"
        return make_net(inputs(x=(steps, 2, 4), cont=(steps, 2)), layer(kind, "x cont", "y", param))

    x, cont, stepping = normal(6, 2, 4), np.array([[0, 0], [1, 1], [1, 1], [1, 0], [1, 1], [1, 1]]), net(1)
    one_at_a_time = [stepping.forward(x=x[t : t + 1], cont=cont[t : t + 1])["y"][0].copy() for t in range(6)]
    assert_close(one_at_a_time, net(6).forward(x=x, cont=cont)["y"])

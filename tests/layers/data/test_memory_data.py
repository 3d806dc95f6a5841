import numpy as np
import pytest

import caffe
from tests.support import layer, make_net


def test_memory_data_goes_round_its_arrays(device):
    param = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    net = make_net(layer("MemoryData", "", "x label", param))
    with pytest.raises(caffe.CaffeError, match="set_input_arrays first"):
        net.forward()
    with pytest.raises(caffe.CaffeError, match="whole batches of 2"):
        net.set_input_arrays(np.zeros((3, 1, 1, 1)), np.zeros(3))
    net.set_input_arrays(np.arange(4.0).reshape(4, 1, 1, 1), np.arange(4.0) * 10)
    batches = [[blob.ravel().tolist() for blob in net.forward().values()] for _ in range(3)]
    assert batches == [[[0, 10], [0, 1]], [[20, 30], [2, 3]], [[0, 10], [0, 1]]]

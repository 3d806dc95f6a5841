import numpy as np
import pytest

import caffe
from caffe_cli.inputs.batch import fill_inputs
from caffe_cli.inputs.options import InputOptions

NET = """
layer { name: "in" type: "Input" top: "x" top: "y" input_param { shape { dim: 3 dim: 2 } shape { dim: 3 } } }
layer { name: "relu" type: "ReLU" bottom: "x" top: "out" }
"""


@pytest.mark.parametrize(("items", "rows"), [(2, [0, 1, 0]), (5, [0, 1, 2])])
def test_a_net_is_filled_at_its_own_batch_size(tmp_path, items, rows):
    (tmp_path / "net.prototxt").write_text(NET)
    np.save(tmp_path / "x.npy", values := np.arange(items * 4.0).reshape(items, 4))
    net = caffe.Net(str(tmp_path / "net.prototxt"), caffe.TEST)
    assert fill_inputs(net, InputOptions((str(tmp_path / "x.npy"),), scale=(2,))) == ["x"]
    np.testing.assert_array_equal(net.forward()["out"], 2 * values[rows])

import numpy as np
import pytest

import caffe
from tests.support import FORCE, inputs, layer, make_net


class Cubing(caffe.Layer):
    """Its backward reads its top, which an in-place neighbour overwrites in Caffe."""

    def setup(self, bottom, top):
        self.seen = (self.param_str, self.phase)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        if self.param_str == "fail":
            raise ValueError("no good")
        top[0].data[...] = bottom[0].data ** 3

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 3 * top[0].data / bottom[0].data * top[0].diff


def python_layer(param_str="", module=__name__):
    return layer("Python", "x", "y", f"python_param {{ module: '{module}' layer: 'Cubing' param_str: '{param_str}' }}")


def test_a_python_layer_runs_between_planned_ones_at_any_shape(device):
    doubled = layer("Power", "y", "y", "power_param { scale: 2 }", name="doubled")
    net = make_net(FORCE, inputs(x=(2,)), python_layer("hello"), doubled)
    assert net.layer_dict["y"].seen == ("hello", caffe.TEST)
    for x in (np.array([1.0, 2]), np.array([3.0, 1, 2])):
        net.blobs["x"].reshape(len(x))
        assert net.forward(x=x)["y"].tolist() == (2 * x**3).tolist()
        assert net.backward(y=np.ones(len(x)))["x"].tolist() == (6 * x**2).tolist()


def test_a_python_layers_error_names_the_layer_and_the_line():
    with pytest.raises(caffe.CaffeError, match=r"layer 'y' \(Python\): ValueError: no good \(at .*test_python.py:\d+"):
        make_net(inputs(x=(2,)), python_layer("fail")).forward()


def test_a_module_beside_the_model_is_not_imported(tmp_path):
    (tmp_path / "beside.py").write_text("raise SystemExit")
    (tmp_path / "net.prototxt").write_text(inputs(x=(2,)) + python_layer(module="beside"))
    with pytest.raises(caffe.CaffeError, match="No module named 'beside'; add its folder to PYTHONPATH"):
        caffe.Net(tmp_path / "net.prototxt", caffe.TEST)


def test_a_python_layer_has_what_py_faster_rcnns_layers_read():
    user = make_net(inputs(x=(2,)), python_layer("hello")).layer_dict["y"]
    assert (user.param_str_, str(user.phase), user.phase) == ("hello", "TEST", 1)

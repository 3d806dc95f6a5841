"""What a recording of one pass cannot show: randomness, state between passes, and users' own layers."""

import numpy as np
import pytest

import caffe
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal


@pytest.mark.parametrize("tuned", [True, False])
def test_dropout_draws_a_new_mask_on_each_pass_and_reuses_it_backward(tuned, device):
    dropout = layer("Dropout", "x", "y", "dropout_param { dropout_ratio: 0.2 }")
    net = make_net(FORCE, inputs(x=(4, 50, 10, 10)), dropout, phase=caffe.TRAIN, tuned=tuned)
    net.blobs["x"].data[...] = net.blobs["y"].diff[...] = 1
    masks = []
    for _ in range(5):  # On a GPU the later ones are replays of one graph.
        masks.append(net.forward()["y"].copy())
        assert np.array_equal(net.backward()["x"], masks[-1])
        assert np.unique(masks[-1]).tolist() == [0, 1.25] and masks[-1].mean() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(np.reshape(masks, (5, -1))) - np.eye(5)).max() < 0.03


def test_stochastic_pooling_picks_in_proportion_and_tests_with_the_expectation(device):
    lines = (
        inputs(x=(20_000, 1, 1, 2)),
        layer("Pooling", "x", "y", "pooling_param { pool: STOCHASTIC global_pooling: true }"),
    )
    x = np.tile([1, 3], (20_000, 1, 1, 1))
    picks = make_net(*lines, phase=caffe.TRAIN).forward(x=x)["y"]
    assert np.unique(picks).tolist() == [1, 3] and np.mean(picks == 3) == pytest.approx(0.75, abs=0.01)
    assert (make_net(*lines).forward(x=x)["y"] == 2.5).all()


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Swish", "swish_param { beta: 2 }", lambda x: x / (1 + np.exp(-2 * x))),
        ("Clip", "clip_param { min: -1 max: 0.5 }", lambda x: np.minimum(np.maximum(x, -1), 0.5)),
        ("Sigmoid", "", lambda x: np.exp(-np.logaddexp(0, -x))),
        ("Softmax", "", lambda x: np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True))),
    ],
)
def test_functions_hold_from_tiny_to_huge_values(kind, param, expected, device):
    x = normal(7, 33) * np.float32(10.0 ** np.arange(-4, 3))[:, None]
    with np.errstate(over="ignore"):
        wanted = expected(x.astype(float))
    found = make_net(inputs(x=x.shape), layer(kind, "x", "y", param)).forward(x=x)["y"]
    np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=1e-35)


def test_pooling_can_round_down():
    net = make_net(
        inputs(x=(1, 1, 8, 8)),
        layer("Pooling", "x", "y", "pooling_param { kernel_size: 3 stride: 2 round_mode: FLOOR }"),
    )
    assert net.blobs["y"].shape == (1, 1, 3, 3)


@pytest.mark.parametrize("tuned", [True, False])
def test_batch_norm_is_accurate_when_the_mean_dwarfs_the_deviation(tuned, device):
    x = normal(8, 16, 20, 20) + 100
    net = make_net(inputs(x=x.shape), layer("BatchNorm", "x", "y"), phase=caffe.TRAIN, tuned=tuned)
    exact = x.astype(float)
    centred = exact - exact.mean(axis=(0, 2, 3), keepdims=True)
    assert_close(net.forward(x=x)["y"], centred / np.sqrt(centred.var(axis=(0, 2, 3), keepdims=True) + 1e-5))


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_recurrent_state_carries_over_from_pass_to_pass(kind, device):
    def net(steps):
        caffe.set_random_seed(1)
        param = "recurrent_param { num_output: 3 weight_filler { type: 'gaussian' } }"
        return make_net(inputs(x=(steps, 2, 4), cont=(steps, 2)), layer(kind, "x cont", "y", param))

    x, cont, stepping = normal(6, 2, 4), np.array([[0, 0], [1, 1], [1, 1], [1, 0], [1, 1], [1, 1]]), net(1)
    one_at_a_time = [stepping.forward(x=x[t : t + 1], cont=cont[t : t + 1])["y"][0].copy() for t in range(6)]
    assert_close(one_at_a_time, net(6).forward(x=x, cont=cont)["y"])


def test_dummy_data_refills_all_but_constants(device):
    param = "dummy_data_param { shape { dim: 4 } data_filler { type: 'gaussian' } data_filler { value: 2 } }"
    net = make_net(layer("DummyData", "", "noise two", param))
    assert net.blobs["two"].data.tolist() == [2] * 4
    first = net.forward()["noise"].copy()
    net.blobs["two"].data[...] = 5
    assert (net.forward()["noise"] != first).all() and net.blobs["two"].data.tolist() == [5] * 4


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
    with pytest.raises(
        caffe.CaffeError, match=r"layer 'y' \(Python\): ValueError: no good \(at .*test_behaviour.py:\d+"
    ):
        make_net(inputs(x=(2,)), python_layer("fail")).forward()


def test_a_module_beside_the_model_is_not_imported(tmp_path):
    (tmp_path / "beside.py").write_text("raise SystemExit")
    (tmp_path / "net.prototxt").write_text(inputs(x=(2,)) + python_layer(module="beside"))
    with pytest.raises(caffe.CaffeError, match="No module named 'beside'; add its folder to PYTHONPATH"):
        caffe.Net(tmp_path / "net.prototxt", caffe.TEST)

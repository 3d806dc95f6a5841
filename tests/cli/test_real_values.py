"""`test-layer` with --input, --weights and --expect."""

import h5py
import numpy as np
import pytest

from caffe_core.ops import Activation
from caffe_layers import LAYER_TYPES
from tests.cli import python_layers, test_python_layers
from tests.cli.python_layers import RIGHT, WRONG
from tests.support import conv, dense, inputs, layer, make_net, normal

POOL = "pooling_param { kernel_size: 2 stride: 2 }"
NET = (
    inputs(x=(1, 2, 8, 8)),
    conv("x", "conv", 4),
    layer("ReLU", "conv", "conv", name="relu"),
    layer("Pooling", "conv", "pool", POOL),
    dense("pool", "scores", 5),
    layer("Softmax", "scores", "prob"),
)
TIES = np.round(1.5 * normal(2, 3, 8, 8))
AWKWARD = {"ties": TIES, "mostly zeros": np.maximum(TIES - 2, 0), "zeros": 0 * TIES, "saturating": 100 * TIES}


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch, in_tmp):
    monkeypatch.setattr("caffe_cli.checking.layer_checks._TIMING_SECONDS", 0)


@pytest.fixture
def trained(model):
    """The command for a net with weights and three items, and the net's blobs."""
    net = make_net(*NET, precision="fp64", tuned=False)
    net.save("net.caffemodel")
    np.save("x.npy", x := normal(3, 2, 8, 8))
    net.blobs["x"].reshape(*x.shape)
    net.forward(x=x)
    blobs = {name: blob.data.astype(np.float32) for name, blob in net.blobs.items()}
    return ["test-layer", model(*NET), "--weights", "net.caffemodel", "--input", "x.npy"], blobs


def alone(kind, x, param=""):
    np.save("x.npy", x)
    return "test-layer", "--type", kind, "--input", "x.npy", "--param", param


def failures(document):
    checks = ((each["name"], *pair) for each in document["layers"] for pair in each["checks"].items())
    return {(name, kind): check for name, kind, check in checks if check and not check["passed"]}


def test_right_blobs_pass_and_go_to_their_last_layer(trained, report, on):
    command, blobs = trained
    np.savez("y.npz", **blobs, image_files=["a.png"])
    layers = report(*command, "--expect", "y.npz", *on)["layers"]
    assert [each["name"] for each in layers if each["checks"]["expect"]] == ["relu", "pool", "scores", "prob"]
    assert layers[0]["bottoms"] == [[3, 2, 8, 8]]
    assert report(*command, "--expect", "y.npz", "--batch-size", 2)["layers"][0]["bottoms"] == [[2, 2, 8, 8]]


@pytest.mark.parametrize("change", [0.002, np.nan, np.inf, 1e30])
def test_one_wrong_element_is_named(trained, report, change):
    command, blobs = trained
    right = blobs["pool"][2, 1, 0, 3].item()
    blobs["pool"][2, 1, 0, 3] += change
    with h5py.File("y.h5", "w") as file:
        file.update(blobs)
    ((where, check),) = failures(report(*command, "--expect", "y.h5", status=1)).items()
    assert where == ("pool", "expect") and check["worst"]["index"] == [2, 1, 0, 3]
    values = [check["worst"]["found"], float(check["worst"]["expected"])]
    assert values == pytest.approx([right, right + change], abs=1e-5, rel=1e-5, nan_ok=True)


def test_one_wrong_element_is_named_in_a_large_blob(cli):
    expected = np.maximum(x := np.round(normal(4, 16, 64, 64)), 0)
    x[3, 2, 1, 0], expected[3, 2, 1, 0] = 1, 1.001
    np.save("y.npy", expected)
    shown = cli(*alone("ReLU", x), "--expect", "y.npy", status=1).stdout
    assert "At [3, 2, 1, 0], the net gives 1, and the file has 1.001." in shown


@pytest.mark.parametrize(
    ("arrays", "more", "complaint"),
    [
        ({"prop": np.zeros((3, 5))}, [], "y.npz: the net has no blob 'prop'"),
        ({"prob": np.zeros((3, 4))}, [], "y.npz: 'prob' is 3x4, but the net makes it 3x5"),
        ({"prob": np.zeros((3, 5))}, ["--layer", "pool"], "none of its blobs comes from the chosen layers"),
        ({"names": ["a"]}, [], "y.npz: it holds no arrays of numbers"),
        ({"prob": np.zeros((3, 5))}, ["--json", "y.npz"], "the report would replace an input"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(trained, cli, arrays, more, complaint):
    np.savez("y.npz", **arrays)
    assert complaint in cli(*trained[0], "--expect", "y.npz", *more, status=2).stderr


def test_expected_values_need_inputs(trained, cli):
    np.savez("y.npz", **trained[1])
    assert "add --input x=FILE" in cli(*trained[0][:4], "--expect", "y.npz", status=2).stderr


def test_a_layer_is_checked_on_what_it_gets_in_the_net(model, report, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["ReLU"], "op", lambda self, bottom: Activation(0.5))  # wrong only below zero
    net = model(
        inputs(x=(2, 3)), layer("Power", "x", "y", "power_param { scale: -2 }"), layer("ReLU", "y", "y", name="r")
    )
    np.save("x.npy", [[-1, -2, -3], [-4, -5, -6]])
    assert report("test-layer", net, "--input", "x.npy")["passed"]
    np.save("x.npy", [[-1, -2, -3], [-4, 50, -6]])
    check = failures(report("test-layer", net, "--input", "x.npy", status=1))["r", "kernel"]
    assert check["worst"] == {"index": [1, 1], "found": -50, "expected": 0}


def test_an_input_replaces_a_data_layer_and_its_labels_follow(model, report):
    data = layer("Data", "", "x label", "data_param { source: 'nowhere' batch_size: 64 }")
    net = model(data, dense("x", "scores", 5), layer("SoftmaxWithLoss", "scores label", "loss"))
    np.save("x.npy", 1000 * normal(6, 4))  # The loss clips the logarithms of these scores.
    document = report("test-layer", net, "--input", "x.npy")
    assert document["layers"][-1]["bottoms"] == [[6, 5], [6]] and "label" in document["notes"]["random_inputs"]


@pytest.mark.parametrize("values", AWKWARD)
@pytest.mark.parametrize("kind", ["ReLU", "AbsVal", "Pooling", "TanH", "Softmax", "BatchNorm"])
def test_ties_zeros_and_saturation_do_not_fail_a_right_layer(kind, values, report, on):
    assert report(*alone(kind, AWKWARD[values], POOL * (kind == "Pooling")), *on)["layers"][0]["checks"]["gradient"]


@pytest.mark.parametrize("values", [None, "ties", "mostly zeros", "zeros"])
def test_a_gradient_wrong_in_one_element_is_located(report, monkeypatch, values):
    right = LAYER_TYPES["BNLL"].backward

    def backward(self, top, propagate_down, bottom):
        right(self, top, propagate_down, bottom)
        self.mutable_diff(bottom[0])[1, 2, 3, 4] += 1

    monkeypatch.setattr(LAYER_TYPES["BNLL"], "backward", backward)
    command = alone("BNLL", AWKWARD[values]) if values else ["test-layer", "--type", "BNLL", "--shape", "2x3x8x8"]
    worst = failures(report(*command, status=1))["BNLL", "gradient"]["worst"]
    assert worst["index"] == [1, 2, 3, 4] and worst["found"] - worst["expected"] == pytest.approx(1, abs=1e-4)


def test_a_gradient_that_goes_to_every_tied_element_fails(cli, monkeypatch):
    def backward(self, top, propagate_down, bottom):
        data, diff = (each.repeat(2, 2).repeat(2, 3) for each in (self.data(top[0]), self.diff(top[0])))
        self.set_diff(bottom[0], diff * (self.data(bottom[0]) == data))

    monkeypatch.setattr(LAYER_TYPES["Pooling"], "backward", backward)
    cli(*alone("Pooling", normal(2, 3, 8, 8), POOL))
    assert "finite differences: bottom 0, summed over" in cli(*alone("Pooling", TIES, POOL), status=1).stdout


def test_a_gradient_of_nan_at_zero_fails(report, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["AbsVal"], "slope", lambda self, x, y: y / x)
    worst = failures(report(*alone("AbsVal", [[1, 0, -2]]), status=1))["AbsVal", "gradient"]["worst"]
    assert (worst["index"], worst["found"]) == ([0, 1], "nan")


def test_values_outside_a_layers_domain_do_not_pass(cli):
    assert "1 could not be checked" in cli(*alone("Log", [[1, 0, 2]]), status=1).stdout


def test_a_bottom_without_propagate_down_is_not_checked(model, report, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["TanH"], "slope", lambda self, x, y: 2 * y)
    net = model(inputs(x=(2, 3)), layer("TanH", "x", "y", "propagate_down: false"))
    assert report("test-layer", net)["layers"][0]["checks"]["gradient"] is None
    assert report(*alone("TanH", TIES, "propagate_down: false"))["passed"]


@pytest.mark.parametrize(("name", "status"), [("Single", 0), ("AboveSix", 1)])
def test_a_python_layer_needs_no_file(report, name, status):
    param = f"module: '{python_layers.__name__}' layer: '{name}'"
    (each,) = report("test-layer", "--type", "Python", "--shape", "4x5", "--param", param, status=status)["layers"]
    assert each["tops"] == [[4, 5]] and bool(each["checks"]["gradient"]["worst"]) == bool(status)


def test_a_python_loss_without_a_file_may_ignore_its_tops_diff(cli):
    param = f"module: '{python_layers.__name__}' layer: 'SoftmaxLoss'"
    assert (
        "1 passed" in cli("test-layer", "--type", "Python", "--shape", "6x5", "--shape", "6", "--param", param).stdout
    )


BOUNDED = {"Logarithm", "GuardedLogarithm", "Logit", "Arccosh", "CheckedRoot", "BinaryPairLoss", "ClippedPairLoss"}
BOUNDED |= {"TinyLogarithm", "LargeLogarithm", "WrongClippedPairLoss", "OneHotPairLoss"}
WRONG_ELSEWHERE = {"Above255", "VeryNegative", "Tiny"}


@pytest.mark.parametrize("name", sorted({*RIGHT, *WRONG} - BOUNDED - WRONG_ELSEWHERE))
def test_python_layers_get_the_same_verdicts_on_ties_and_zeros(name, cli, model):
    shape = (6, 5) if "Loss" in name and "Pair" not in name else (2, 3, 4, 5)
    second = np.round(4 * normal(*shape, seed=1)) if "Pair" in name else np.arange(6) % 5
    np.savez("x.npz", x=np.round(4 * normal(*shape, seed=2)), y=second)
    shown = cli("test-layer", model(test_python_layers.net(name)), "--input", "x.npz", status=name in WRONG).stdout
    assert ("0 passed, 1 failed" if name in WRONG else "1 passed") in shown

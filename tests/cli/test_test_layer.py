"""Above all, that `test-layer` fails when something is wrong."""

import pytest

from caffe_core.ops import Activation
from caffe_layers import LAYER_TYPES
from tests.support import ROOT

LARGE = ["--shape", "8x32x28x28"]


def failed_checks(document):
    return {
        name: check["part"]
        for layer in document["layers"]
        for name, check in layer["checks"].items()
        if check and not check["passed"]
    }


def test_a_files_layers_pass_without_force_backward(report, on):
    document = report("test-layer", ROOT / "examples" / "lenet.prototxt", "--batch-size", 4, *on)
    assert document["passed"] and len(document["layers"]) == 8
    assert all(layer["checks"]["gradient"] and bool(layer["checks"]["gpu"]) == bool(on) for layer in document["layers"])


@pytest.mark.parametrize("kind", ["ReLU", "AbsVal", "Dropout", "Pooling"])
def test_kinks_and_masks_do_not_fail_a_large_layer(kind, cli, on):
    param = ["--param", "kernel_size: 3"] if kind == "Pooling" else []
    assert "1 passed, 0 failed" in cli("test-layer", "--type", kind, "--shape", "16x64x40x40", *param, *on).stdout


def test_a_gradient_wrong_by_a_thousandth_fails(cli, on, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["TanH"], "slope", lambda self, x, y: 1.001 * (1 - y * y))
    shown = cli("test-layer", "--type", "TanH", *LARGE, *on, status=1).stdout
    assert "FAILED" in shown and "finite differences: bottom 0 is off by" in shown


def test_a_gradient_wrong_in_one_element_fails(report, monkeypatch):
    right = LAYER_TYPES["BNLL"].backward

    def backward(self, top, propagate_down, bottom):
        right(self, top, propagate_down, bottom)
        self.mutable_diff(bottom[0])[3, 3, 3, 3] += 1

    monkeypatch.setattr(LAYER_TYPES["BNLL"], "backward", backward)
    monkeypatch.setattr(LAYER_TYPES["BNLL"], "is_formula", False)  # or its kernel would differ from it too
    assert failed_checks(report("test-layer", "--type", "BNLL", *LARGE, status=1)) == {"gradient": "bottom 0"}


def test_overwriting_a_parameters_diff_fails(report, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["Bias"], "add_diff", LAYER_TYPES["Bias"].set_diff)
    assert failed_checks(report("test-layer", "--type", "Bias", *LARGE, status=1)) == {"gradient": "parameter 0"}


def test_a_gradient_of_nan_fails(report, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["TanH"], "slope", lambda self, x, y: x * float("nan"))
    assert "gradient" in failed_checks(report("test-layer", "--type", "TanH", "--shape", "2x3", status=1))


def test_a_kernel_that_differs_from_its_layer_fails(report, on, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["ReLU"], "op", lambda self, bottom: Activation(1e-3))
    assert set(failed_checks(report("test-layer", "--type", "ReLU", *LARGE, *on, status=1))) == {
        "kernel",
        *["gpu"] * bool(on),
    }


@pytest.mark.gpu
def test_a_layer_that_differs_on_the_gpu_fails(report, monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["Threshold"], "value", lambda self, x: x > self.device.is_gpu)
    assert set(failed_checks(report("test-layer", "--type", "Threshold", *LARGE, "--gpu", 0, status=1))) == {"gpu"}


def test_all_runs_every_registered_type(report, monkeypatch):
    for name in set(LAYER_TYPES) - {"Data", "Input", "LSTM", "Split"}:
        monkeypatch.delitem(LAYER_TYPES, name)
    assert {layer["type"] for layer in report("test-layer", "--all")["layers"]} == {"Data", "Input", "LSTM", "Split"}

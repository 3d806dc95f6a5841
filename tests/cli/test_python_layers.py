"""`test-layer`'s verdicts on Python layers."""

import pytest

from tests.cli import python_layers
from tests.cli.python_layers import RIGHT, UNCHECKABLE, WRONG


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("caffe_cli.checking.layer_checks._TIMING_SECONDS", 0)


def net(name, before="", more=""):
    shapes = [[2, 3, 4, 5]] * 2 if "Pair" in name else [[6, 5], [6]] if "Loss" in name else [[2, 3, 4, 5]]
    names = "xy"[: len(shapes)]
    inputs = "".join(
        f"input: '{each}' input_shape {{ dim: {dims} }} " for each, dims in zip(names, shapes, strict=True)
    )
    more += "".join(f" bottom: '{each}'" for each in names) + " loss_weight: 1" * ("Loss" in name)
    param = f"python_param {{ module: '{python_layers.__name__}' layer: '{name}' }}"
    return f"{inputs} {before} layer {{ name: 'mine' type: 'Python' top: 'z' {more} {param} }}"


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_layer_passes(name, report, model, on):
    (layer,) = report("test-layer", model(net(name)), *on)["layers"]
    assert layer["checks"]["gradient"]["passed"] and layer["ranges"]


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_layer_fails(name, cli, model):
    assert "0 passed, 1 failed" in cli("test-layer", model(net(name)), status=1).stdout


@pytest.mark.parametrize("name", UNCHECKABLE)
def test_a_check_that_cannot_be_made_does_not_pass(name, cli, model):
    assert "0 passed, 0 failed, 1 could not be checked" in cli("test-layer", model(net(name)), status=1).stdout


def test_the_report_names_the_values_that_were_checked(cli, model):
    assert "checked on values in (0, 1), (0, 0.1), (0, 0.001)." in cli("test-layer", model(net("Logit"))).stdout
    assert "bottom 0 on (-10, 10) is off by" in cli("test-layer", model(net("AboveSix")), status=1).stdout


def test_the_net_says_which_values_and_gradients_matter(cli, model):
    def passes(text):
        return cli("test-layer", model(text), "--layer", "mine").stdout

    assert "1 passed" in passes(net("AboveSix", "layer { name: 's' type: 'Sigmoid' bottom: 'x' top: 'x' }"))
    assert "1 passed" in passes(net("ForgottenPair", more="propagate_down: [true, false]"))
    learning = model(net("AbsolutePairLoss", "layer { name: 'b' type: 'Bias' bottom: 'y' top: 'y' }"))
    assert "the missing gradient of bottom 1" in cli("test-layer", learning, "--layer", "mine", status=1).stdout

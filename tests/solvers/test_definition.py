import math

import pytest

from caffe import CaffeError
from tests.solvers.support import REGRESSION, SETTINGS, classifier, make_solver
from tests.support import layer


def test_test_nets_come_in_caffes_order_each_in_its_state(bars, capsys):
    (bars / "other.prototxt").write_text(
        layer("DummyData", "", "seven", "dummy_data_param { shape { dim: 1 } data_filler { value: 7 } }")
    )
    staged = layer("Accuracy", "scores label", "accuracy", "include { stage: 'scored' }")
    states = "test_state {} test_state {} test_state { stage: 'scored' }"
    solver = make_solver(
        f"test_net: 'other.prototxt' test_iter: [1, 2, 3] test_interval: 1 {states}", [*classifier(), staged]
    )
    assert [net.outputs for net in solver.test_nets] == [["seven"], ["loss"], ["accuracy", "loss"]]
    solver.step(1)
    assert "Test net output #0: seven = 7\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("lr_policy: 'fixed'", "", "lr_policy is missing"),
        ("'fixed'", "'ploy'", "unknown lr_policy 'ploy'; did you mean 'poly'"),
        ("'fixed'", "'step'", "needs a stepsize"),
        ("'fixed'", "'exp' gamma: -1", "gamma cannot be negative"),
        ("net: 'net.prototxt'", "", "exactly one of net"),
        ("net.prototxt", "absent.prototxt", "absent.prototxt: no such file"),
        ("", "type: 'adam'", "did you mean 'Adam'"),
        ("", "type: 'AdaGrad' momentum: 0.9", "AdaGrad takes no momentum"),
        ("", "iter_size: 0", "iter_size must be at least 1"),
        ("'fixed'", "'inv' gamma: -0.5", "must stay above 0"),
        ("", "weight_decay: 0.1 regularization_type: 'L3'", "'L1' or 'L2'"),
        ("", "test_iter: 1", "needs a test_interval"),
        ("", "test_net: 'net.prototxt'", "one test_iter for each test net"),
        ("", f"snapshot: 1 snapshot_prefix: '{'a' * 240}'", "name too long"),
        ("", "larc: true", "fields of Caffe's forks: larc"),
        ("", "snapshot: 1 snapshot_prefix: 'net.prototxt/a'", "cannot write snapshots to net.prototxt/a"),
    ],
)
def test_a_solver_that_makes_no_sense_says_why(old, new, complaint, in_tmp):
    with pytest.raises(CaffeError, match=f"^solver.prototxt: .*{complaint}"):
        make_solver("max_iter: 9", REGRESSION, SETTINGS.replace(old, new) if old else f"{SETTINGS} {new}")


@pytest.mark.parametrize(
    ("policy", "share"),
    [
        ("'sigmoid' gamma: -0.5 stepsize: 6", 1 / (1 + math.exp(-2))),
        ("'sigmoid' gamma: -0.5", 1 / (1 + math.exp(1))),
        ("'inv' gamma: -0.1 power: -1 max_iter: 10", 0.8),
        ("'fixed' regularization_type: 'none'", 1),
    ],
)
def test_unusual_settings_that_caffe_runs(policy, share, in_tmp):
    solver = make_solver(layers=REGRESSION, base=SETTINGS.replace("'fixed'", policy))
    solver.step(2)
    assert solver.lr == pytest.approx(0.02 * share)


@pytest.mark.parametrize("policy", ["", "lr_policy: 'poly'"])
def test_a_solver_needs_a_rate_only_to_update(policy, in_tmp, capsys):
    solver = make_solver(f"{policy} max_iter: 0 test_iter: 1 test_interval: 1", REGRESSION, "net: 'net.prototxt'")
    solver.solve()
    assert "Test net output #0: loss" in capsys.readouterr().err
    with pytest.raises(CaffeError, match=r"^solver\.prototxt: lr_policy"):
        solver.step(1)

import contextlib
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from caffe.solvers.log import LOG
from caffe_cli.training.overrides import override
from caffe_core import cuda
from caffe_layers.data import samples
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.solvers import parse_solver
from tests.mishaps import files_limited_to
from tests.solvers.support import SETTINGS, classifier, finish, make_solver, saved_weights, start, write
from tests.support import assert_close, dense, layer

ACCURACY = layer("Accuracy", "scores label", "accuracy", "include { phase: TEST }")
LINE = r"[IW]\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \S+:\d+\] (.*)"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture(autouse=True)
def database_and_whole_log(in_tmp, caplog):
    caplog.set_level("INFO", LOG.name)
    samples.write_lmdb(in_tmp)


def messages(log):
    return [re.fullmatch(LINE, line)[1] for line in log.splitlines()]


def until(process, words):
    return next(line for line in process.stderr if words in line)


def test_a_pipe_gets_caffes_log(cli, on):
    solver = write("max_iter: 2 display: 2 test_iter: 1 test_interval: 2", [*classifier(), ACCURACY])
    result = cli("train", f"-solver={solver}", "-log_dir", "logs", *on)
    testing = ["Iteration N, Testing net (#N)", "    Test net output #N: accuracy = N"]
    testing += ["    Test net output #N: loss = N (* N = N loss)"]
    assert [re.sub(r"\d[\d.e+-]*(?<!\.)", "N", line) for line in messages(result.stderr)[1:]] == [
        "Solving ",
        "Learning Rate Policy: fixed",
        *testing,
        "Iteration N (N iter/s, Ns/N iters), loss = N",
        "    Train net output #N: loss = N (* N = N loss)",
        "Iteration N, lr = N",
        "Snapshotting to binary proto file solver_iter_N.caffemodel",
        "Snapshotting solver state to binary proto file solver_iter_N.solverstate",
        "Iteration N, loss = N",
        *testing,
        "Optimization Done.",
    ]
    assert not result.stdout and next(Path("logs").iterdir()).read_text() == result.stderr


def test_a_full_disk_under_the_log_gets_one_warning_and_training_goes_on(cli):
    solver = write("max_iter: 400 display: 1", classifier())
    with files_limited_to(20_000):
        log = messages(cli("train", solver, "--log-dir", "logs").stderr)
    (warning,) = (line for line in log if line.startswith("warning"))
    assert "caffe.log.INFO" in warning and "File too large" in warning
    assert log[-1] == "Optimization Done." and Path("solver_iter_400.caffemodel").exists()


@posix
def test_a_terminal_gets_a_bar_with_the_loss_and_the_time_left(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    near, far = os.openpty()
    process, shown = start("train", write("max_iter: 30 display: 20"), stderr=far), b""
    os.close(far)
    with contextlib.suppress(OSError), os.fdopen(near, "rb", 0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    finish(process)
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert re.search(r"30/30 .* loss \d.* \d:\d\d:\d\d left", text) and re.search(r"[\r\n]Iteration 20, lr", text)


def test_resuming_and_fine_tuning(cli, on):
    cli("train", write("max_iter: 6 snapshot: 3 momentum: 0.9"), *on)
    cli("train", "solver.prototxt", "-snapshot", "solver_iter_3.solverstate", "--set", "snapshot_prefix=resumed", *on)
    assert_close(saved_weights("resumed_iter_6.caffemodel"), saved_weights("solver_iter_6.caffemodel"))
    write("max_iter: 0 weights: 'absent'", [*classifier(), dense("scores", "fresh", 2)])
    log = cli("train", "solver.prototxt", "-weights", "solver_iter_3.caffemodel,solver_iter_6.caffemodel", *on).stderr
    trained = saved_weights("solver_iter_6.caffemodel")
    assert "has no weights for 'fresh'" in log and messages(log)
    assert np.array_equal(saved_weights("solver_iter_0.caffemodel")[: trained.size], trained)
    assert "not both" in cli("train", "solver.prototxt", "-weights", "a", "-snapshot", "b", status=2).stderr


@pytest.mark.parametrize(("flags", "included"), [([], True), (["-level", 0], False), (["-stage", "a,plain"], False)])
def test_the_solvers_level_holds_unless_a_flag_is_given(flags, included, cli):
    extra = layer("Reduction", "label", "extra", "include { min_level: 1 not_stage: 'plain' }")
    log = cli("train", write("max_iter: 1 display: 1 train_state { level: 2 }", [*classifier(), extra]), *flags).stderr
    assert ("extra = " in log) == included


def test_a_gpu_solver_without_a_gpu_says_to_pass_cpu(cli, monkeypatch):
    def no_gpu():
        raise CaffeError("no usable GPU: none is here")

    monkeypatch.setattr(cuda, "gpu_count", no_gpu)
    assert "pass --cpu" in cli("train", write("solver_mode: GPU max_iter: 1"), status=2).stderr
    cli("train", "solver.prototxt", "--cpu")


def test_a_run_that_diverges_names_a_layer_and_saves_nothing(cli, on):
    log = cli("train", write("max_iter: 99"), "--set", "base_lr=1e30", *on, status=2).stderr
    assert re.search(
        r"error: net.prototxt: the loss is (NaN|infinite) at iteration \d+: layer '\w+' \(\w+\) is the first", log
    )
    assert not list(Path().glob("*.caffemodel"))


@pytest.mark.parametrize(
    ("setting", "result"),
    [
        ("base_lr = 1e-3", "base_lr: 1e-3 stepvalue: [1, 2]"),
        ("stepvalue=7, 8", "stepvalue: [7, 8]"),
        ("stepvalue=[7]", "stepvalue: 7"),
        ("stepvalue=", ""),
        (r"net=C:\nets\é, 'b'", r"""net: "C:\\nets\\é, 'b'" stepvalue: [1, 2]"""),
        ("solver_type=ADAM", "type: 'Adam' stepvalue: [1, 2]"),
        ("train_state={ level: 2 }", "train_state { level: 2 } stepvalue: [1, 2]"),
    ],
)
def test_set_replaces_a_field(setting, result):
    solver = parse_solver("gamma: 1 stepvalue: [1, 2]")
    override(solver, [setting])
    assert solver == parse_solver(f"gamma: 1 {result}")


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("max_iters=5", "did you mean 'max_iter'"), ("max_iter", "FIELD=VALUE"), ("max_iter=x", "whole number")],
)
def test_a_bad_setting_is_named(setting, complaint, cli):
    log = cli("train", write(), "--set", setting, status=2).stderr
    assert f"--set {setting}" in log and complaint in log


@posix
def test_sighup_takes_a_snapshot_and_ctrl_c_leaves_one_even_when_it_ends_the_logs_reader():
    with start("train", write("max_iter: 20000 display: 50 snapshot_after_train: false")) as process:
        try:
            until(process, "lr =")
            process.send_signal(signal.SIGHUP)
            until(process, "Snapshotting solver state")
            until(process, "lr =")
            process.stderr.close()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
    states = list(Path().glob("*.solverstate"))
    assert len(states) == 2
    for state in states:
        make_solver().restore(state)


@posix
def test_signal_effects_can_be_changed():
    flags = ["-sigint_effect", "none", "-sighup_effect", "stop"]
    with start("train", write("max_iter: 20000 display: 50"), *flags) as process:
        for number in (signal.SIGINT, signal.SIGHUP):
            until(process, "lr =")
            process.send_signal(number)
        assert "Optimization stopped early" in finish(process, 128 + signal.SIGHUP)


def test_test_gives_the_mean_over_the_batches(cli, report, on):
    layers = [each.replace("mirror: true", "") for each in [*classifier(batch=4), ACCURACY]]
    solver = make_solver("test_iter: 1 test_interval: 99 test_initialization: false", layers)
    solver.step(3)
    solver.snapshot()
    batches = [{name: float(value) for name, value in solver.test_nets[0].forward().items()} for _ in range(3)]
    means = {name: np.mean([batch[name] for batch in batches]) for name in batches[0]}
    flags = ["-model", "net.prototxt", "-weights", "solver_iter_3.caffemodel", "-iterations", 3, *on]
    assert report("test", *flags)["outputs"] == pytest.approx(means, rel=1e-5)
    result = cli("test", *flags)
    heads = [line.partition(" = ")[0].partition(": ")[0] for line in messages(result.stderr)[-5:]]
    assert heads == ["Batch 2, accuracy", "Batch 2, loss", "Loss", "accuracy", "loss"]
    assert result.stdout.startswith(f"accuracy = {means['accuracy']:g}\nloss = ")


def test_test_refuses_a_net_that_is_partly_without_weights(cli):
    make_solver().snapshot()
    write(layers=[*classifier(), dense("scores", "fresh", 2)], base=SETTINGS)
    log = cli("test", "net.prototxt", "--weights", "solver_iter_0.caffemodel", status=2).stderr
    assert "cannot be scored without weights for 'fresh'" in log

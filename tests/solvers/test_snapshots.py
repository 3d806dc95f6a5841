import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

from caffe import CaffeError
from caffe.solvers import get_solver
from caffe.solvers.solver import Request
from tests.solvers.support import SETTINGS, SOURCES, classifier, finish, make_solver, start, weights_of, write
from tests.support import assert_close, dense, layer

UNSEEDED = SETTINGS.replace("random_seed: 3", "")
NOISE = "dummy_data_param { shape { dim: [5, 1] } data_filler { type: 'gaussian' } }"
RANDOM_LAYERS = (
    layer("Dropout", "conv", "conv", name="drop")
    + layer("BatchNorm", "conv", "conv", name="norm")
    + layer("DummyData", "", "noise", NOISE)
    + dense("noise", "noisy", 1, "loss_weight: 1")
)


@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_resumed_run_continues_as_the_uninterrupted_one(source, kind, bars, device):
    settings = (
        f"type: 'Adam' momentum: 0.9 iter_size: 2 test_iter: 1 test_interval: 2 snapshot: 4 snapshot_format: {kind}"
    )
    whole = make_solver(settings, classifier(source, between=RANDOM_LAYERS), UNSEEDED)
    whole.step(7)
    resumed = get_solver("solver.prototxt")
    resumed.step(1)  # It has read ahead from the wrong place.
    resumed.restore(next(bars.glob("solver_iter_4.solverstate*")))
    resumed.step(3)
    assert_close(weights_of(resumed.net), weights_of(whole.net), 1e-2 * device.is_gpu)
    assert np.array_equal(resumed.test_nets[0].blobs["data"].data, whole.test_nets[0].blobs["data"].data)


def test_a_stop_during_a_test_leaves_the_later_tests_their_records(bars):
    whole, stopped = (
        make_solver("test_iter: 4 test_interval: 2 max_iter: 3 snapshot_after_train: false") for _ in "ab"
    )
    whole.solve()
    stopped.request(Request.STOP)
    stopped.solve()
    resumed = get_solver("solver.prototxt")
    resumed.solve("solver_iter_1.solverstate")
    assert np.array_equal(resumed.test_nets[0].blobs["data"].data, whole.test_nets[0].blobs["data"].data)


@pytest.mark.parametrize(("prefix", "stem"), [("a/b/net", "a/b/net"), ("new/", "new/solver"), ("lmdb", "lmdb/solver")])
def test_the_folder_is_made_before_training(prefix, stem, bars):
    solver = make_solver(f"snapshot: 1 snapshot_prefix: '{prefix}'")
    assert Path(stem).parent.is_dir()
    solver.step(1)
    assert Path(f"{stem}_iter_1.caffemodel").exists()


def test_names_that_cannot_be_saved_are_refused_before_training(bars):
    solver = make_solver("max_iter: 5", classifier(between=dense("conv", "side", 2, name="conv")))
    with pytest.raises(CaffeError, match="several layers named 'conv'"):
        solver.solve()
    assert solver.iter == 0


def test_a_moved_snapshot_takes_the_weights_beside_it(bars):
    solver = make_solver("snapshot: 2 snapshot_prefix: 'old/net'")
    solver.step(2)
    Path("old").rename("moved")
    make_solver("snapshot: 2 snapshot_prefix: 'old/net' momentum: 0.9").step(2)
    resumed = make_solver()
    resumed.restore("moved/net_iter_2.solverstate")
    assert np.array_equal(weights_of(resumed.net), weights_of(solver.net))


def test_what_is_too_large_for_a_binary_file_is_written_as_hdf5(bars, monkeypatch, capsys):
    monkeypatch.setattr("caffe.solvers.snapshots._LARGEST_BINARY", 10_000)  # The weights fit, and Adam's history not.
    make_solver("type: 'Adam'").snapshot()
    assert "will be HDF5" in capsys.readouterr().err
    assert sorted(path.name for path in bars.glob("*_iter_*")) == [
        "solver_iter_0.caffemodel.h5",
        "solver_iter_0.solverstate.h5",
    ]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("solver_iter_1.caffemodel", "this is not a solver state"),
        ("bars.h5", "this is not a solver state"),
        ("empty", "this is not a solver state"),
        ("short", "cut short"),
        ("absent", "no such file"),
        ("solver_iter_1.solverstate", "it has 4 history blobs, but this net and type of solver have 8"),
    ],
)
def test_a_wrong_snapshot_is_named_and_changes_nothing(name, complaint, bars):
    make_solver("snapshot: 1").step(1)
    Path("empty").touch()
    Path("short").write_bytes(Path("solver_iter_1.solverstate").read_bytes()[:999])
    assert_refused(make_solver("type: 'Adam'"), name, complaint)


def assert_refused(solver, state, complaint):
    before = weights_of(solver.net)
    with pytest.raises(CaffeError, match=f"^{state}: .*{complaint}"):
        solver.restore(state)
    assert solver.iter == 0 and np.array_equal(weights_of(solver.net), before)


@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
def test_a_snapshot_that_lacks_a_layer_is_refused(kind, bars):
    make_solver(f"snapshot: 1 snapshot_format: {kind}", classifier(between=dense("conv", "old", 2))).step(1)
    solver = make_solver(layers=classifier(between=dense("conv", "renamed", 2)))
    assert_refused(solver, next(Path().glob("*.solverstate*")), "has no weights for 'renamed'")


def progress_with(**changes):
    return json.dumps([{"random": np.random.default_rng().bit_generator.state, "layers": {}} | changes])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, None) for name in ("iter", "current_step", "learned_net", "history", "history/1")),
        *((name, h5py.SoftLink("/")) for name in ("iter", "learned_net", "history/0", "caffe_py_progress")),
        *(("iter", value) for value in ([-1], [np.nan], [1, 2], "one", h5py.Empty("i4"), h5py.SoftLink("/absent"))),
        *(("learned_net", value) for value in (3, "", "/", np.array(b"a\0b"))),
        ("history", 3),
        ("history/1", np.array([b"text"] * 4)),
        *(("caffe_py_progress", value) for value in (3, "[", "3", "[]", "[{}]", progress_with(random={}))),
        ("caffe_py_progress", progress_with(layers={"0/Data/data": {"seed": 1, "position": -1}})),
        ("caffe_py_progress", progress_with(layers={"0/Data/data": {"seed": "1", "position": 1}})),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_damaged_hdf5_state_is_named_and_changes_nothing(name, value, bars):
    make_solver("snapshot: 1 snapshot_format: HDF5").step(1)
    with h5py.File(state := "solver_iter_1.solverstate.h5", "r+") as file:
        del file[name]
        if value is not None:
            file[name] = value
    assert_refused(make_solver(), state, "(damaged|does not name its weights)")


@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
def test_a_state_with_a_wrong_byte_is_read_or_refused(kind, bars):
    """DAMAGES in the environment asks for more than 100."""
    solver = make_solver(f"snapshot_format: {kind}", [classifier()[0], dense("data", "y", 1, "loss_weight: 1")])
    solver.snapshot()
    (state,), rng, refusals = bars.glob("*.solverstate*"), random.Random(0), 0
    whole = state.read_bytes()
    for _ in range(int(os.environ.get("DAMAGES", 100))):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        state.write_bytes(damaged)
        try:
            solver.restore(state)
        except CaffeError as error:
            assert str(error).startswith(str(state))
            refusals += 1
    assert refusals


@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
@pytest.mark.parametrize("fitting", [0.5, 1.2], ids=["in the weights", "in the state"])
def test_running_out_of_room_is_an_error_that_spares_the_last_snapshot(kind, fitting, bars):
    resource = pytest.importorskip("resource")
    make_solver(f"type: 'Adam' snapshot: 1 max_iter: 9 snapshot_format: {kind}").step(1)
    (state,), (weights,) = bars.glob("*.solverstate*"), bars.glob("*.caffemodel*")
    limit = int(fitting * weights.stat().st_size)
    process = start(
        "train", "solver.prototxt", "--snapshot", state,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )  # fmt: skip
    last_line = finish(process, status=2).splitlines()[-1]
    assert last_line.startswith("error: solver_iter_2.") and "File too large" in last_line
    assert list(bars.glob("*.solverstate*")) == [state] and not list(bars.glob(".*.tmp"))
    get_solver("solver.prototxt").restore(state)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("kind", ["BINARYPROTO", "HDF5"])
def test_a_killed_run_leaves_only_whole_snapshots(kind, bars):
    """KILLS in the environment asks for more than two moments."""
    layers = classifier(between=dense("conv", "wide", 3000))  # Most of the run goes on writing.
    write(f"snapshot: 1 max_iter: 200 snapshot_prefix: 'out/net' snapshot_format: {kind}", layers)
    moments = random.Random(0)
    for _ in range(int(os.environ.get("KILLS", 2))):
        with start("train", "solver.prototxt") as process:
            next(line for line in process.stderr if "net_iter_2.caffemodel" in line)
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
        solver = get_solver("solver.prototxt")
        assert not list(bars.glob("out/.*"))
        for path in bars.glob("out/*.caffemodel*"):
            solver.net.copy_from(path)
        for path in sorted(bars.glob("out/*.solverstate*")):
            solver.restore(path)
        assert solver.iter > 0
        shutil.rmtree("out")

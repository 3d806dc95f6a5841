"""The solvers beside what BVLC Caffe 1.0 did: see from_caffe/record.py."""

import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from caffe.solvers import get_solver
from caffe_prototxt.schema import SolverState
from tests.solvers.from_caffe.record import SNAPSHOT, STEPS, solvers
from tests.solvers.support import weights_of
from tests.support import assert_close

FOLDER = Path(__file__).with_name("from_caffe")
SOLVERS, RECORDED = solvers(FOLDER), dict(np.load(FOLDER / "steps.npz"))
FORMATS = {"BINARYPROTO": "", "HDF5": ".h5"}


@pytest.fixture
def make(bars):
    shutil.copytree(FOLDER, bars, dirs_exist_ok=True)

    def make(name, more="", **options):
        Path("solver.prototxt").write_text(f"{SOLVERS[name]} weights: 'start.caffemodel' {more}")
        return get_solver("solver.prototxt", **options)

    return make


@pytest.mark.parametrize("precision", ["fp32", "fp64"])
@pytest.mark.parametrize("name", SOLVERS)
def test_weights_follow_caffes_step_for_step(name, precision, make, device):
    solver = make(name, precision=precision)
    before = weights_of(solver.net)
    for step, expected in enumerate(RECORDED[name]):
        solver.step(1)
        assert_close(
            weights_of(solver.net) - before, expected - before, 1e-4 if device.is_gpu else 1e-5, f"step {step}"
        )
    assert_close(
        weights_of(solver.net, "diff"), RECORDED[f"{name} diffs"], 1e-3 if device.is_gpu else 1e-4, "the last update"
    )
    assert_close(solver.test_nets[0].blobs["third"].data, RECORDED[f"{name} test"], 1e-4, "the test net")


@pytest.mark.parametrize("name", SOLVERS)
def test_many_steps_at_once_end_at_the_same_place(name, make, device):
    solver = make(name)
    solver.step(STEPS)
    assert_close(weights_of(solver.net), RECORDED[name][-1])
    assert_close(solver.test_nets[0].blobs["third"].data, RECORDED[f"{name} test"], 1e-4, "the test net")


@pytest.mark.parametrize("suffix", FORMATS.values())
def test_caffes_snapshot_resumes(suffix, make, device):
    solver = make("adam")
    solver.restore(f"caffe_iter_{SNAPSHOT}.solverstate{suffix}")
    solver.step(STEPS - solver.iter)
    assert_close(weights_of(solver.net), RECORDED["adam"][-1])


def snapshot(make, kind):
    solver = make("adam", f"snapshot_format: {kind}")
    solver.step(SNAPSHOT)
    solver.snapshot()
    return f"caffe_iter_{SNAPSHOT}.solverstate{FORMATS[kind]}"


def test_a_binary_state_holds_what_caffes_does(make):
    name = snapshot(make, "BINARYPROTO")
    ours, theirs = (SolverState.FromString(path.read_bytes()) for path in (Path(name), FOLDER / name))
    assert (ours.iter, ours.current_step, ours.learned_net) == (theirs.iter, theirs.current_step, theirs.learned_net)
    assert [blob.shape for blob in ours.history] == [blob.shape for blob in theirs.history]
    assert_close(ours.history[0].data, theirs.history[0].data)


def test_an_hdf5_state_is_laid_out_as_caffes(make):
    name = snapshot(make, "HDF5")
    with h5py.File(name) as ours, h5py.File(FOLDER / name) as theirs:
        for key in ["iter", "current_step", "learned_net", *(f"history/{index}" for index in theirs["history"])]:
            assert (ours[key].shape, ours[key].dtype) == (theirs[key].shape, theirs[key].dtype), key
        assert ours["learned_net"][()] == theirs["learned_net"][()]


def test_snapshot_diff_saves_the_update_in_the_middle_of_a_run(make, device):
    solver = make("adam", f"snapshot_diff: true snapshot: {STEPS}")
    solver.step(STEPS + 1)
    loaded = make("adam").net
    loaded.copy_from(f"caffe_iter_{STEPS}.caffemodel")
    assert_close(weights_of(loaded, "diff"), RECORDED["adam diffs"], 1e-3 if device.is_gpu else 1e-4)


def test_snapshot_diff_gives_hdf5_a_second_group_and_leaves_training_as_it_was(make, device):
    solver = make("adam", "snapshot_diff: true snapshot: 2 snapshot_format: HDF5")
    solver.step(STEPS)
    assert_close(weights_of(solver.net), RECORDED["adam"][-1])
    with h5py.File(f"caffe_iter_{STEPS}.caffemodel.h5") as file:
        diffs = [np.ravel(blob) for name in solver.net.params for blob in file["diff"][name].values()]
    assert_close(np.concatenate(diffs), RECORDED["adam diffs"], 1e-3 if device.is_gpu else 1e-4)


@pytest.mark.skipif("BVLC_PYTHON" not in os.environ, reason="set BVLC_PYTHON to a Python that has BVLC Caffe")
@pytest.mark.parametrize("kind", FORMATS)
def test_caffe_resumes_our_snapshot(kind, make):
    state = snapshot(make, kind)
    Path("solver.prototxt").write_text(SOLVERS["adam"])
    command = [os.environ["BVLC_PYTHON"], "record.py", "solver.prototxt", state, str(STEPS - SNAPSHOT)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": ""}, check=True, capture_output=True)
    assert_close(np.load("resumed.npy"), RECORDED["adam"][-1], 2e-6)

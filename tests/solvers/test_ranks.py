import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe.solvers import get_solver
from caffe.solvers.ranks import Ranks
from caffe_cli.training.processes import spawned
from tests.solvers.support import SETTINGS, classifier, finish, make_solver, saved_weights, start, weights_of, write
from tests.support import assert_close, layer

MPIRUN = shutil.which("mpirun")
RECIPE = "momentum: 0.9 weight_decay: 0.01 clip_gradients: 2 iter_size: 2 test_iter: 1 test_interval: 3 max_iter: 7"


@pytest.fixture
def mpirun(monkeypatch):
    if not MPIRUN or subprocess.run([sys.executable, "-c", "from mpi4py import MPI"], capture_output=True).returncode:
        pytest.skip("needs mpirun and mpi4py")
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(name, "1")
    return lambda *options, status=0: finish(start("train", *options, before=[MPIRUN, "-n", "2"]), status)


def alone(source, batch):
    solver = make_solver(RECIPE, classifier(source, batch))
    solver.step(7)
    return weights_of(solver.net)


def solve(ranks):
    get_solver("solver.prototxt", ranks=ranks).solve()


def fail(ranks):
    raise caffe.CaffeError("a fault of its own")


@pytest.mark.parametrize("source", ["Data", "ImageData", "HDF5Data"])
def test_two_ranks_equal_one_at_twice_the_batch(source, bars, mpirun):
    log = mpirun(write(RECIPE, classifier(source, 5)))
    assert log.count("Optimization Done") == 1
    assert_close(saved_weights("solver_iter_7.caffemodel"), alone(source, 10), 1e-6)


def test_two_ranks_resume_as_if_uninterrupted(bars, mpirun):
    layers = classifier(between=layer("Dropout", "conv", "conv", name="drop"))
    mpirun(write(f"{RECIPE} snapshot: 4", layers, SETTINGS.replace("random_seed: 3", "")))
    mpirun("solver.prototxt", "--snapshot", "solver_iter_4.solverstate", "--set", "snapshot_prefix=resumed")
    assert np.array_equal(saved_weights("resumed_iter_7.caffemodel"), saved_weights("solver_iter_7.caffemodel"))


def test_a_rank_that_fails_ends_them_all(bars, mpirun):
    Path("images.txt").write_text("0.png 0\nabsent.png 1\n")
    source = layer("ImageData", "", "data label", "image_data_param { source: 'images.txt' }")
    assert "absent.png: no such file" in mpirun(write("max_iter: 9", [source, *classifier()[1:]]), status=2)


def test_three_processes_without_mpi_equal_one_at_three_times_the_batch(bars):
    write(RECIPE, classifier(batch=3))
    with spawned(3, solve) as ranks:
        solve(ranks)
    assert_close(saved_weights("solver_iter_7.caffemodel"), alone("Data", 9), 1e-6)


def test_another_processs_error_is_reported():
    with pytest.raises(caffe.CaffeError, match="rank 1: a fault of its own"), spawned(2, fail) as ranks:
        ranks.gather(0)


def test_one_rank_exchanging_with_itself_changes_nothing(bars, device):
    """On a GPU this goes through NCCL."""
    solver = make_solver(RECIPE, ranks=Ranks())
    solver.step(7)
    assert_close(weights_of(solver.net), alone("Data", 5), 1e-5)

"""A forked child goes on with whatever its parent had made and run."""

import multiprocessing
import os
import shutil
import tempfile
import threading

import numpy as np
import pytest

from caffe_kernels.cpu.jit import native
from caffe_layers.data import hdf5_data, samples
from tests.solvers.support import classifier, make_solver, weights_of
from tests.support import ROOT, conv, inputs, layer, make_net, normal

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

PATIENCE = 120  # seconds, after which a child is taken to hang
LOADED_AGAIN = {}  # Machine code must outlive the nets that use it.


def in_children(work, count=1):
    """What `work()` gives in each of so many workers of a pool."""
    global inherited
    inherited = work
    with multiprocessing.get_context("fork").Pool(count, maxtasksperchild=1) as pool:
        return pool.map_async(call_inherited, range(count), chunksize=1).get(PATIENCE)


def call_inherited(index):
    return inherited()


def batches(net, count=5):
    return np.array([net.forward(["data"])["data"].copy() for _ in range(count)])


@pytest.fixture
def sources(in_tmp, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(in_tmp))  # A pool kills its workers, so they cannot tidy up.
    for write in (samples.write_lmdb, samples.write_hdf5, samples.write_windows):
        write(in_tmp)
    shutil.copytree(ROOT / "tests/from_caffe/leveldb", "leveldb")


def test_a_pools_workers_run_their_parents_net_on_new_shapes():
    net = make_net(inputs(x=(8, 16, 20, 20)), conv("x", "y", 16))
    net.forward(x=normal(8, 16, 20, 20))

    def reshaped():
        net.blobs["x"].reshape(4, 16, 30, 30)
        return net.forward(x=normal(4, 16, 30, 30))["y"]

    for found in in_children(reshaped, 2):
        assert np.array_equal(found, reshaped())


@pytest.mark.parametrize("source", ["Data", "ImageData", "HDF5Data", "WindowData"])
def test_a_child_trains_on_as_its_parent_does(sources, source, monkeypatch):
    monkeypatch.setattr(hdf5_data, "MAX_LOADED_BYTES", 0)  # The reading thread then needs h5py's lock.
    solver = make_solver("", classifier(source))
    solver.step(2)

    def trained():
        solver.step(6)
        return weights_of(solver.net)

    (found,) = in_children(trained)
    assert np.array_equal(found, trained())


@pytest.mark.parametrize("passes", [0, 2])
@pytest.mark.parametrize("database", ["source: 'leveldb'", "source: 'lmdb' backend: LMDB"])
def test_children_read_a_database_that_their_parent_has_open(sources, database, passes):
    definition = layer("Data", "", "data", f"data_param {{ {database} batch_size: 2 }}")
    net = make_net(definition)
    batches(net, passes)
    found = in_children(lambda: (batches(net), batches(make_net(definition))), 2)
    expected = batches(net), batches(make_net(definition))
    assert np.array_equal(found, [expected, expected])


def test_a_fork_while_another_thread_compiles(monkeypatch):
    compiling, forking, cached = threading.Event(), threading.Event(), native.cached

    def slowly(*arguments):
        compiling.set()
        forking.wait(PATIENCE)
        return cached(*arguments)

    def forward():
        return make_net(inputs(x=(2, 8)), layer("ReLU", "x", "y")).forward(x=normal(2, 8))["y"]

    forward()
    monkeypatch.setattr(native, "_loaded", LOADED_AGAIN)
    monkeypatch.setattr(native, "cached", slowly)
    (other := threading.Thread(target=forward)).start()
    assert compiling.wait(PATIENCE)
    os.register_at_fork(before=forking.set)
    assert np.array_equal(in_children(forward)[0], np.maximum(normal(2, 8), 0))
    other.join()

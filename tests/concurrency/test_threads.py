"""Threads that each have a net, and a mode, of their own."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffe
from caffe_core import CPU, Device, cuda, current_device
from caffe_layers.data import samples
from tests.solvers.support import classifier, finish, make_solver, start, weights_of
from tests.support import FORCE, assert_close, conv, inputs, layer, make_net, normal


def at_once(*jobs):
    ready = threading.Barrier(len(jobs))

    def run(job):
        ready.wait()
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def test_a_thread_keeps_its_own_mode_and_follows_the_latest_until_it_has_one(monkeypatch):
    monkeypatch.setattr(cuda, "gpu_count", lambda: 2)
    with ThreadPoolExecutor(1) as chooser, ThreadPoolExecutor(1) as follower:

        def devices():
            return [current_device(), *(pool.submit(current_device).result() for pool in (chooser, follower))]

        caffe.set_mode_cpu()
        assert devices() == [CPU, CPU, CPU]
        chooser.submit(lambda: (caffe.set_device(1), caffe.set_mode_gpu())).result()
        assert devices() == [CPU, Device(1), Device(1)]
        caffe.set_mode_gpu()
        assert devices() == [Device(0), Device(1), Device(0)]


@pytest.mark.gpu
def test_one_thread_runs_on_the_gpu_while_another_runs_on_the_cpu():
    def passes(choose, net):
        choose()
        return [net.forward(x=normal(2, 8, 6, 6))["y"].copy() for _ in range(20)], current_device()

    nets = [make_net(inputs(x=(2, 8, 6, 6)), layer("ReLU", "x", "y")) for _ in range(2)]
    runs = at_once(lambda: passes(caffe.set_mode_gpu, nets[0]), lambda: passes(caffe.set_mode_cpu, nets[1]))
    assert [device for _, device in runs] == [Device(0), CPU]
    assert all((np.array(outputs) == np.maximum(normal(2, 8, 6, 6), 0)).all() for outputs, _ in runs)


def test_threads_plan_and_run_nets_that_share_their_weights():
    def make():
        pool = layer("Pooling", "c", "y", "pooling_param { pool: AVE kernel_size: 2 }")
        return make_net(FORCE, inputs(x=(2, 16, 8, 8)), conv("x", "c", 16), pool)

    def gradients(net):
        found = []
        for side in range(8, 20):  # Each size takes a new plan.
            net.blobs["x"].reshape(2, 16, side, side)
            y = net.forward(x=normal(2, 16, side, side))["y"]
            found.append(net.backward(y=y.copy())["x"].ravel().copy())
        return np.concatenate(found)

    first, *others = (make() for _ in range(4))
    for net in others:
        net.share_with(first)
    for found in at_once(*(lambda net=net: gradients(net) for net in others)):
        assert_close(found, gradients(first))


def test_two_threads_train_from_one_database(in_tmp):
    samples.write_lmdb(in_tmp)
    *solvers, alone = (make_solver("", classifier()) for _ in range(3))
    alone.step(30)
    at_once(*(lambda solver=solver: solver.step(30) for solver in solvers))
    assert all(np.array_equal(weights_of(solver.net), weights_of(alone.net)) for solver in solvers)


COMPILE_AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor

from tests.support import assert_close, inputs, layer, make_net, normal

def check(kind):
    lines = inputs(x=(4, 16, 8, 8)), layer(kind, "x", "y")
    tuned, plain = (make_net(*lines, tuned=tuned).forward(x=normal(4, 16, 8, 8))["y"] for tuned in (True, False))
    assert_close(tuned, plain)

list(ThreadPoolExecutor(4).map(check, ["ReLU", "Sigmoid", "Softmax", "ReLU"]))
"""


def test_threads_import_and_compile_their_kernels_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CAFFE_PY_CACHE", str(tmp_path))
    finish(start(program=["-c", COMPILE_AT_ONCE]))
    assert len(list(tmp_path.glob("cpu/*"))) >= 3

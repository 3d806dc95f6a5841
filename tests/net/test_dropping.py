"""A net that nobody holds is freed without the garbage collector, and what is still held of it stays right."""

import functools
import gc
import queue
import weakref

import numpy as np
import pytest

import caffe
from caffe_cli.checking.subjects import cases_of
from caffe_cli.nets.lone_layer import lone_net
from caffe_cli.nets.random_values import randomize_inputs
from caffe_core import SyncedMemory
from caffe_kernels.cpu.runtime import team
from caffe_layers import LAYER_TYPES
from caffe_layers.data.source import Source
from tests.conformance.procedure import load
from tests.random_nets import random_net
from tests.support import FORCE, conv, dense, inputs, layer, make_net


@pytest.fixture
def memories(monkeypatch):
    """Every SyncedMemory that is made and still alive, while the collector is off."""
    alive, build = weakref.WeakSet(), SyncedMemory.__init__
    monkeypatch.setattr(SyncedMemory, "__init__", lambda self, *size: (alive.add(self), build(self, *size))[1])
    gc.disable()
    yield alive
    gc.enable()


def use(net):
    net.forward()
    net.backward()
    for blob in net.blobs.values():
        blob.data, blob.diff  # noqa: B018
    net.forward(start=net._layer_names[-1])
    net.backward(start=net._layer_names[-1])
    net.forward()


def use_twice(make, memories):
    """Compiling leaves Numba's own cycles, whose frames hold the first net."""
    use(make())
    memories.clear()
    use(make())


@pytest.mark.parametrize("seed", range(20))
def test_a_random_net_is_freed(seed, device, memories):
    use_twice(functools.partial(load, random_net(seed)), memories)
    assert not memories


# A Source's thread holds its batches until it has finished reading ahead.
@pytest.mark.parametrize(
    "type_name", sorted(name for name, kind in LAYER_TYPES.items() if not issubclass(kind, Source))
)
def test_a_net_of_each_layer_is_freed(type_name, device, memories, tmp_path):
    def make(subject):
        net = caffe.Net(
            lone_net(subject.spec, subject.bottoms), subject.spec.phase, gradients=caffe.Gradients(from_outputs=True)
        )
        randomize_inputs(net, np.random.default_rng(0))
        return net

    for subject in cases_of(type_name, tmp_path):
        use_twice(functools.partial(make, subject), memories)
        assert not memories


def small_net():
    net = make_net(FORCE, inputs(x=(1, 1)), dense("x", "a", 1), layer("Flatten", "a", "f"), dense("f", "y", 1))
    net.params["a"][0].data[...], net.params["y"][0].data[...] = 2, 5
    net.forward(x=np.array([[3]]))
    net.backward(y=np.array([[1]]))
    return net


def test_held_blobs_show_the_last_pass_and_keep_no_plan(device, memories):
    net = small_net()
    (plan,) = map(weakref.ref, net.passes.planner.stages(0, len(net.layers) - 1, net.settings))
    a, flat, y, weights = net.blobs["a"], net.blobs["f"], net.blobs["y"].data, net.params["a"][0]
    del net
    assert plan() is None
    weights.data[...] = 100
    assert (flat.data.item(), flat.diff.item(), y.item()) == (6, 5, 30)
    flat.data[...] = 1
    assert a.data.item() == 1
    assert set(memories) == {memory for blob in (a, flat, weights) for memory in blob.memory.values()}


def test_a_blob_outlives_a_net_that_the_collector_frees(device):
    net = small_net()
    net.before_forward(lambda index, net=net: None)
    a = net.blobs["a"]
    del net
    gc.collect()
    assert (a.data.item(), a.diff.item()) == (6, 5)


def test_shared_weights_outlive_their_owner(device, memories):
    owner, net = small_net(), make_net(inputs(x=(1, 1)), dense("x", "a", 1))
    net.share_with(owner)
    assert net.forward(x=np.array([[1]]))["a"] == 2
    weights, tracker = owner.params["a"][0], weakref.ref(owner.passes.tracker)
    del owner
    assert tracker() is None
    weights.data[...] = 7
    assert net.forward()["a"] == 7
    del net, weights
    assert not memories


def test_a_late_worker_keeps_no_buffers(monkeypatch):
    inbox = queue.SimpleQueue()
    monkeypatch.setattr(team, "get_threads", lambda: 2)
    monkeypatch.setattr(team, "_inboxes", lambda count: [inbox] * count)
    net = make_net(inputs(x=(8, 16, 20, 20)), conv("x", "y", 16))
    net.forward()
    array = weakref.ref(net.blobs["y"].memory["data"].cpu_data().base)
    del net
    assert not inbox.empty() and array() is None


def test_a_net_that_has_raised_is_freed(memories):
    def fail():
        net = make_net(inputs(x=(1, 2), label=(1,)), layer("SoftmaxWithLoss", "x label", "loss"), tuned=False)
        try:
            net.forward(x=np.zeros((1, 2)), label=np.full(1, 7))
        except caffe.CaffeError as error:
            return str(error)

    assert "label 7" in fail() and not list(memories)

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe_core import Head
from tests.support import FORCE, assert_close, dense, host, inputs, layer, make_net, normal

DOUBLE = layer("Power", "x", "y", "power_param { scale: 2 }")


@pytest.fixture
def staged(in_tmp):
    """A model whose second layer needs level 2 and the stage 'deep', and weights for it."""
    lines = inputs(x=(1, 2)), dense("x", "y", 2), layer("ReLU", "y", "z", "include { min_level: 2 stage: 'deep' }")
    Path("net.prototxt").write_text("\n".join(lines))
    net = make_net(*lines)
    net.save("weights")
    return net.params["y"][0].data


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((caffe.TEST, 2, ["deep"], "weights"), {}),
        ((caffe.TEST, "weights", 2, ["deep"]), {}),
        ((Path("weights"), caffe.TEST), {"level": 2, "stages": ("deep",)}),
        (("weights",), {"phase": caffe.TEST, "level": 2, "stages": ["deep"]}),
        ((np.int64(caffe.TEST), None, 2), {"weights": "weights", "stages": ["deep"]}),
    ],
)
def test_the_call_forms(staged, arguments, keywords):
    net = caffe.Net("net.prototxt", *arguments, **keywords)
    assert net.outputs == ["z"] and net.phase == caffe.TEST
    assert np.array_equal(net.params["y"][0].data, staged)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(("weights",), "the phase must be"), ((7,), "not 7"), (("weights", "TEST"), "its weights twice")],
)
def test_wrong_call_forms(staged, arguments, complaint):
    with pytest.raises(caffe.CaffeError, match=complaint):
        caffe.Net("net.prototxt", *arguments)


def test_errors_of_a_pass_name_the_net():
    with pytest.raises(caffe.CaffeError, match=r"^mine: the array for 'x' is 3, but the blob is 2x3"):
        make_net(inputs(x=(2, 3)), DOUBLE, source="mine").forward(x=[1, 2, 3])


def test_callbacks_come_between_the_layers(device):
    net, seen = make_net(FORCE, inputs(x=(1, 1)), DOUBLE, layer("Power", "y", "z", "power_param { scale: 3 }")), []
    net.before_forward(lambda index: seen.append((index, net.blobs["y"].data.item())))
    net.after_backward(lambda index: seen.append((index, net.blobs["x"].diff.item())))
    assert net.forward(x=np.ones((1, 1)))["z"].item() == 6
    net.backward(z=np.ones((1, 1)))
    assert seen == [(0, 0), (1, 0), (2, 2), (2, 0), (1, 6), (0, 6)]


def test_layers_and_blobs_by_number():
    net = make_net(inputs(w=(1,), x=(1,)), DOUBLE)
    assert (net._bottom_ids(1), net._top_ids(0), net._blobs[2]) == ([1], [0, 1], net.blobs["y"])


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="its from_dlpack is read-only")
def test_dlpack_shares_the_blobs_memory(device):
    net = make_net(inputs(x=(2, 3)), DOUBLE)
    shared = device.xp.from_dlpack(net.blobs["x"])
    for value in (1, 5):
        shared[...] = value
        net.run()
        assert host(device.xp.from_dlpack(net.blobs["y"])).tolist() == [[2 * value] * 3] * 2


@pytest.mark.gpu
def test_gpu_arrays_go_in_and_out_without_the_host():
    caffe.set_mode_gpu()
    net, source = make_net(inputs(x=(2, 3)), DOUBLE), caffe.Blob((2, 3))
    source.mutable_gpu_data()[...] = 4
    for given_array in (source.gpu_data(), source):  # CuPy's own array, and another library's through DLPack
        net.blobs["x"].mutable_gpu_data()[...] = 0
        net.run(x=given_array)
        assert [net.blobs[name].memory["data"].head for name in "xy"] == [Head.HEAD_AT_GPU] * 2
        assert net.blobs["y"].gpu_data().tolist() == [[8] * 3] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("part", ["data", "diff"])
def test_a_blobs_gpu_accessors(part):
    blob = caffe.Blob((2, 3))
    read, edit = getattr(blob, f"gpu_{part}"), getattr(blob, f"mutable_gpu_{part}")
    getattr(blob, part)[...] = normal(2, 3)
    assert np.array_equal(read().get(), normal(2, 3)) and blob.memory[part].head is Head.SYNCED
    edit()[0] = 7
    assert blob.memory[part].head is Head.HEAD_AT_GPU
    assert np.array_equal(getattr(blob, part), [[7] * 3, normal(2, 3)[1]])
    assert blob.memory["diff" if part == "data" else "data"].head is Head.UNINITIALIZED


@pytest.mark.gpu
def test_weights_edited_on_the_gpu_are_seen():
    caffe.set_mode_gpu()
    net = make_net(inputs(x=(1, 4)), dense("x", "y", 3))
    net.forward(x=np.ones((1, 4)))
    net.params["y"][0].mutable_gpu_data()[...] = 2
    assert net.forward()["y"].tolist() == [[8] * 3]


def test_share_with_follows_the_other_nets_weights(device):
    net, other = (make_net(inputs(x=(1, 4)), dense("x", "y", 3)) for _ in range(2))
    net.forward(x=np.ones((1, 4)))
    net.share_with(other)
    other.params["y"][0].data[...] = 2
    assert net.forward()["y"].tolist() == [[8] * 3]


def test_the_solvers_load_only_when_asked_for():
    check = "import sys, caffe; assert 'caffe.solvers' not in sys.modules; from caffe import *; SGDSolver, io, layers"
    subprocess.run(
        [sys.executable, "-c", check], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )


def test_a_partial_backward_pass_needs_no_forward_one(device):
    net = make_net(FORCE, inputs(x=(2, 4)), DOUBLE, dense("y", "z", 3))
    net.blobs["y"].data[...] = normal(2, 4)
    found = net.backward(start="z", end="z", z=normal(2, 3))
    assert_close(found["y"], normal(2, 3) @ net.params["z"][0].data)
    assert_close(net.params["z"][0].diff, normal(2, 3).T @ normal(2, 4))

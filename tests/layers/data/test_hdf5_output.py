from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_prototxt.errors import CaffeError
from tests.mishaps import files_limited_to, interruptions
from tests.support import inputs, layer, make_net


def test_hdf5_output_appends_and_replaces_an_old_file_only_with_a_batch(device, in_tmp):
    (in_tmp / "out.h5").write_text("an earlier run")
    net = make_net(
        inputs(x=(1, 2), y=(1,)), layer("HDF5Output", "x y", "", "hdf5_output_param { file_name: 'out.h5' }")
    )
    assert (in_tmp / "out.h5").read_text() == "an earlier run"
    for step in range(3):
        net.forward(x=np.array([[step, 10]]), y=np.array([-step]))
    with h5py.File("out.h5") as file:
        assert file["data"].shape == (3, 2, 1, 1) and file["data"][:, :, 0, 0].tolist() == [[0, 10], [1, 10], [2, 10]]
        assert file["label"][()].ravel().tolist() == [0, -1, -2]


def test_hdf5_output_takes_the_empty_batches_of_a_filter(in_tmp):
    output = layer("HDF5Output", "a b", "", "hdf5_output_param { file_name: 'out.h5' }")
    net = make_net(inputs(x=(1,), y=(1,), keep=(1,)), layer("Filter", "x y keep", "a b"), output)
    for step, keep in enumerate([0, 1, 1, 0, 1]):
        net.forward(x=np.array([step]), y=np.zeros(1), keep=np.array([keep]))
    with h5py.File("out.h5") as file:
        assert file["data"][()].ravel().tolist() == [1, 2, 4]


def writer(rows, width):
    """A net that has written one batch of ones."""
    output = layer("HDF5Output", "x y", "", "hdf5_output_param { file_name: 'out.h5' }")
    net = make_net(inputs(x=(rows, width), y=(rows,)), output)
    net.forward(x=np.ones((rows, width)), y=np.ones(rows))
    return net


def rows_of_ones():
    with h5py.File("out.h5") as file:
        assert len(file["data"]) == len(file["label"]) and np.all(file["data"]) and np.all(file["label"])
        return len(file["data"])


def test_ctrl_c_is_heard_and_leaves_whole_batches(in_tmp):
    for _ in interruptions(writer(3, 5).forward, within=("weakref.py", "dataset.py")):
        assert rows_of_ones() % 3 == 0


@given(st.integers(1, 40), st.sampled_from([700, 5000, 20_000]), st.integers(0, 1_000_000))
def test_a_full_disk_keeps_the_earlier_batches_and_the_net_can_go_on(in_tmp, rows, width, room):
    net, batches = writer(rows, width), 1
    limit = Path("out.h5").stat().st_size + room
    with pytest.raises(CaffeError, match=r"out\.h5: File too large$"), files_limited_to(limit):
        while True:
            net.forward()
            batches += 1
    assert rows_of_ones() == batches * rows
    net.forward()
    assert rows_of_ones() == (batches + 1) * rows


def test_a_full_disk_at_the_first_batch_keeps_the_earlier_file(in_tmp):
    writer(2, 3)
    with pytest.raises(CaffeError, match=r"out\.h5: File too large$"), files_limited_to(5000):
        writer(50, 1000)
    assert rows_of_ones() == 2 and [path.name for path in in_tmp.iterdir()] == ["out.h5"]


def test_a_file_that_is_open_elsewhere_is_left_alone(in_tmp):
    pytest.importorskip("fcntl")
    net = writer(2, 3)
    with h5py.File("out.h5"), pytest.raises(CaffeError, match=r"out\.h5: it is open elsewhere"):
        net.forward()
    assert rows_of_ones() == 2

import h5py
import numpy as np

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

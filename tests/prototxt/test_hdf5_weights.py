import h5py
import numpy as np
import pytest

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.schema import LayerParameter
from caffe_prototxt.weights import read_weights, write_hdf5
from tests.prototxt.support import LAYERS


def test_hdf5_weights_that_are_cut_short_are_refused(tmp_path):
    write_hdf5(tmp_path / "w", LAYERS)
    whole = (tmp_path / "w").read_bytes()
    for length in range(8, len(whole), 199):
        (tmp_path / "w").write_bytes(whole[:length])
        with pytest.raises(CaffeError, match="cut short"):
            read_weights(tmp_path / "w")


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        ({"shape": (1 << 20, 1 << 20), "chunks": True}, "its values are not in the file"),
        ({"shape": (4,), "external": "beside"}, "stored in other files"),
        ({"data": h5py.Empty("f4")}, "does not hold numbers"),
    ],
)
def test_an_hdf5_dataset_without_its_values_is_refused(dataset, cause, in_tmp):
    with h5py.File("w", "w") as file:
        file.create_dataset("data/a/0", dtype="f4", **dataset)
    with pytest.raises(CaffeError, match=cause):
        read_weights("w")


def test_odd_names_are_saved_outside_hdf5s_fragile_heap_and_read_from_it_too(tmp_path):
    names = ["a/é|b", "", "."]
    write_hdf5(tmp_path / "w", [(LayerParameter(name=name), [np.ones(1)]) for name in names])
    assert b"GCOL" not in (tmp_path / "w").read_bytes()
    with h5py.File(tmp_path / "w", "r+") as file:
        file["data/c|d #3/0"] = [1.0]
        file["data/c|d #3"].attrs["layer_name"] = "c/d"
    assert set(read_weights(tmp_path / "w")) == {*names, "c/d"}


def test_compressed_hdf5_weights_are_read(tmp_path):
    with h5py.File(tmp_path / "w", "w") as file:
        file.create_dataset("data/a/0", data=np.zeros(1 << 20, "f4"), chunks=1 << 20, compression=9)
    assert read_weights(tmp_path / "w")["a"][0].data.shape == (1 << 20,)


def test_hdf5_weights_are_read_while_the_user_has_them_open(tmp_path):
    write_hdf5(tmp_path / "w", LAYERS)
    with h5py.File(tmp_path / "w") as file:
        assert np.array_equal(read_weights(tmp_path / "w")["a"][0].data, file["data/a/0"])

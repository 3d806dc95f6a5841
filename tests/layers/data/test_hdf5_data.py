import h5py
import numpy as np
import pytest

import caffe
from caffe import CaffeError
from tests.layers.data.support import hdf5, take, write_tables
from tests.support import layer, make_net


@pytest.mark.parametrize("loaded_bytes", [0, 1 << 20], ids=["streamed", "loaded"])
def test_hdf5_batches_span_files_and_shuffle_by_the_seed(loaded_bytes, device, in_tmp, monkeypatch):
    monkeypatch.setattr("caffe_layers.data.hdf5_data.MAX_LOADED_BYTES", loaded_bytes)
    write_tables(in_tmp, range(7), range(7, 10))
    assert take(make_net(hdf5(4)), 5, "data").tolist() == [[row, -row] for row in range(10)] * 2
    orders = []
    for seed in (1, 1, 2):
        caffe.set_random_seed(seed)
        orders.append(take(make_net(hdf5(4, "shuffle: true")), 5, "label").tolist())
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0][:10]) == sorted(orders[0][10:]) == list(range(10))


def test_an_hdf5_file_that_does_not_fit_is_named(in_tmp):
    write_tables(in_tmp, range(2), range(2))
    with pytest.raises(CaffeError, match=r"0\.h5: it has no dataset 'labels'; did you mean 'label'"):
        make_net(hdf5(4).replace('"label"', '"labels"'))
    with h5py.File("1.h5", "w") as file:
        file["data"], file["label"] = np.zeros((2, 1, 2)), np.zeros(2)
    with pytest.raises(CaffeError, match=r"1\.h5: its rows are 1x2, scalar, but those of 0\.h5 are 2, scalar"):
        make_net(hdf5(4)).forward()


@pytest.mark.parametrize("loaded_bytes", [0, 1 << 20], ids=["streamed", "loaded"])
def test_the_user_may_have_an_hdf5_file_open_before_and_after_the_net(loaded_bytes, in_tmp, monkeypatch):
    monkeypatch.setattr("caffe_layers.data.hdf5_data.MAX_LOADED_BYTES", loaded_bytes)
    write_tables(in_tmp, range(4))
    with h5py.File("0.h5"):
        net = make_net(hdf5(2))
        assert net.forward()["label"].tolist() == [0, 1]
    with h5py.File("0.h5") as file:
        assert net.forward()["label"].tolist() == file["label"][2:].tolist()


@pytest.mark.parametrize("rows", [2, 30])
def test_an_hdf5_file_may_be_written_anew_with_another_length(in_tmp, rows):
    def write(name, values):
        with h5py.File("new.h5", "w") as file:
            file["x"] = np.array(values, np.float32)
        (in_tmp / "new.h5").replace(name)

    write("a.h5", range(10))
    write("b.h5", range(100, 120))
    (in_tmp / "list").write_text("a.h5\nb.h5\n")
    net = make_net(layer("HDF5Data", "", "x", "hdf5_data_param { source: 'list' batch_size: 1 }"))
    seen = [net.forward()["x"].item() for _ in range(15)]
    write("a.h5", range(200, 200 + rows))
    seen += [net.forward()["x"].item() for _ in range(15 + rows + 1)]
    assert seen == [*range(10), *range(100, 120), *range(200, 200 + rows), 100]

"""What all the layers that read files have in common."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe import CaffeError
from caffe_layers.data import samples
from caffe_prototxt.schema import Datum
from tests.layers.data.support import IMAGES, database, hdf5, image_list, take, write_database, write_tables
from tests.support import ROOT, layer, make_net

SOURCES = {
    "Data": database(5, "crop_size: 6 mirror: true"),
    "ImageData": image_list("batch_size: 5 shuffle: true rand_skip: 7"),
    "HDF5Data": hdf5(5, "shuffle: true"),
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != "lock.mdb"}


def test_sources_give_what_caffe_gave_and_are_left_as_they_were(device, in_tmp):
    shutil.copytree(ROOT / "tests" / "from_caffe", in_tmp, dirs_exist_ok=True)
    before = contents(in_tmp)
    net, recorded = caffe.Net("sources.prototxt", caffe.TEST), np.load("sources.npz")
    assert sorted(recorded) == net.outputs
    for batch in range(2):
        for name, array in net.forward().items():
            np.testing.assert_array_equal(array, recorded[name][batch], name)
    assert contents(in_tmp) == before


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (b"\xff\xff", "record 'key1': this is not a Datum"),
        (Datum(channels=1, height=2, width=2, data=b"abc"), "record 'key1': its shape is 1x2x2, but it has 3 values"),
        (Datum(encoded=True, data=b"not a picture"), "record 'key1': cannot decode"),
    ],
)
def test_an_error_while_reading_ahead_reaches_the_user_in_its_turn(bad, complaint, in_tmp):
    write_database([Datum(channels=1, height=1, width=1, data=b"a"), bad])
    net = make_net(database(1))
    assert net.forward()["data"].item() == ord("a")
    for _ in range(2):
        with pytest.raises(CaffeError, match=rf"^the net: layer 'data' \(Data\): lmdb: {complaint}"):
            net.forward()


@pytest.mark.parametrize(
    "source",
    [
        image_list("new_height: 50000 new_width: 50000"),
        layer(
            "WindowData",
            "",
            "data label",
            "window_data_param { source: 'windows.txt' batch_size: 1 } transform_param { crop_size: 2147483647 }",
        ),
    ],
    ids=["ImageData", "WindowData"],
)
def test_an_image_size_past_the_limit_is_refused_before_any_is_resized(source, in_tmp):
    samples.write_windows(in_tmp)
    with pytest.raises(CaffeError, match=r"layer 'data'.*is over the limit of 2,147,483,647 elements"):
        make_net(source)


@pytest.mark.parametrize("kind", SOURCES)
def test_seeking_finds_what_reading_on_does(kind, in_tmp, monkeypatch):
    monkeypatch.setattr("caffe_layers.data.readers.databases._MAX_SKIP", 20)
    samples.write_lmdb(in_tmp)
    samples.write_images(in_tmp)
    write_tables(in_tmp, range(4), range(4, 5), range(5, 11))
    steady, seeking = (make_net(SOURCES[kind], phase=caffe.TRAIN) for _ in range(2))
    records = take(steady, 20, "data")

    @given(st.integers(0, 90))
    def check(position):
        seeking.layers[0].seek(steady.layers[0].seed, position)
        np.testing.assert_array_equal(take(seeking, 2, "data"), records[position : position + 10])

    check()


def test_other_lists_take_windows_paths_too(in_tmp):
    samples.write_windows(in_tmp)
    write_tables(in_tmp, range(3))
    Path("list.txt").write_bytes(b"\xef\xbb\xbf.\\0.h5 \r\n\r\n")
    assert make_net(hdf5(2)).forward()["label"].tolist() == [0, 1]
    Path("windows.txt").write_text("# 0\r\n.\\1.png\r\n3 8 8 2\r\n5 0.9 0 0 7 7\r\n0 0.1 0 0 7 7\r\n")
    param = "window_data_param { source: 'windows.txt' batch_size: 1 } transform_param { crop_size: 8 }"
    assert np.array_equal(make_net(layer("WindowData", "", "data label", param)).forward()["data"], IMAGES[1:2])

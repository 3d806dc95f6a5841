"""A source's batches follow from its seed and its position, however it came there."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe_layers.data import samples
from caffe_prototxt.schema import Datum
from tests.layers.test_data import IMAGES, database, hdf5, image_list, take, write_database, write_tables
from tests.support import layer, make_net

SOURCES = {
    "Data": database(5, "crop_size: 6 mirror: true"),
    "ImageData": image_list("batch_size: 5 shuffle: true rand_skip: 7"),
    "HDF5Data": hdf5(5, "shuffle: true"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_seeking_finds_what_reading_on_does(kind, in_tmp, monkeypatch):
    monkeypatch.setattr("caffe_layers.data.databases._LONGEST_WALK", 20)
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


def test_a_far_position_takes_no_long_walk(in_tmp):
    samples.write_lmdb(in_tmp)
    net = make_net(database(2))
    net.layers[0].seek(0, 12 * 10**12 + 5)
    np.testing.assert_array_equal(net.forward()["data"], IMAGES[5:7])


@pytest.mark.parametrize("classes", [[0, 127, 128, -1], [0, 1, 2, 127]], ids=["of several lengths", "of one length"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 40, 48), (3, 64, 96), (3, 75, 75)])
def test_records_read_in_bulk_are_mirrored_and_labelled_like_any(shape, classes, in_tmp, device):
    images, labels = np.random.default_rng(0).integers(256, size=(24, *shape), dtype=np.uint8), classes * 6
    records = [
        Datum(channels=3, height=shape[1], width=shape[2], data=image.tobytes(), label=label, encoded=False)
        for image, label in zip(images, labels, strict=True)
    ]
    records[-1].ClearField("data")
    records[-1].float_data.extend(images[-1].ravel())
    write_database(records)
    order, net = sorted(range(24), key=str), make_net(database(6, "crop_size: 3 mirror: true mean_value: 9"))
    top, left = ((size - 3) // 2 for size in shape[1:])
    crops, found = images[order, :, top : top + 3, left : left + 3] - 9.0, take(net, 4, "data")
    plain, mirrored = ((found == crops[..., ::step]).all(axis=(1, 2, 3)) for step in (1, -1))
    assert (plain != mirrored).all() and plain.any() and mirrored.any()
    assert take(net, 4, "label").tolist() == [labels[index] for index in order]


def test_a_record_of_the_same_size_and_another_shape_is_noticed(in_tmp):
    write_database(Datum(channels=1, height=height, width=6 // height, data=b"abcdef") for height in (2, 2, 2, 3))
    net = make_net(database(2))
    net.forward()
    with pytest.raises(caffe.CaffeError, match="differ in shape: 1x2x3 and 1x3x2"):
        net.forward()


@pytest.mark.parametrize("line", ["in/0.png  7", "in\\0.png 7", '"in\\0.png" 7', " .\\in\\0.png\t7.0 "])
def test_a_listed_image_as_people_write_it(line, in_tmp):
    (in_tmp / "in").mkdir()
    samples.write_images(in_tmp / "in")
    Path("images.txt").write_bytes(f"\ufeff\r\n{line}\r\n\r\n".encode())
    outputs = make_net(image_list()).forward()
    assert outputs["label"].tolist() == [7] and np.array_equal(outputs["data"], IMAGES[:1])


def test_other_lists_take_windows_paths_too(in_tmp):
    samples.write_windows(in_tmp)
    write_tables(in_tmp, range(3))
    Path("list.txt").write_bytes(b"\xef\xbb\xbf.\\0.h5 \r\n\r\n")
    assert make_net(hdf5(2)).forward()["label"].tolist() == [0, 1]
    Path("windows.txt").write_text("# 0\r\n.\\1.png\r\n3 8 8 2\r\n5 0.9 0 0 7 7\r\n0 0.1 0 0 7 7\r\n")
    param = "window_data_param { source: 'windows.txt' batch_size: 1 } transform_param { crop_size: 8 }"
    assert np.array_equal(make_net(layer("WindowData", "", "data label", param)).forward()["data"], IMAGES[1:2])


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

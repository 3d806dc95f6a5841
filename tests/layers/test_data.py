import gc
import os
import shutil
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest
import rocksdict
from PIL import Image

import caffe
from caffe import CaffeError
from caffe_layers.data import samples
from caffe_layers.data.databases import leveldb_records
from caffe_layers.data.images import decode_image
from caffe_prototxt.schema import Datum
from tests.support import ROOT, inputs, layer, make_net

IMAGES, _ = samples.bars()


def database(batch=5, transform="", source="lmdb"):
    param = f"data_param {{ source: '{source}' backend: LMDB batch_size: {batch} }} transform_param {{ {transform} }}"
    return layer("Data", "", "data label", param)


def image_list(more=""):
    return layer("ImageData", "", "data label", f"image_data_param {{ source: 'images.txt' {more} }}")


def hdf5(batch, more=""):
    return layer("HDF5Data", "", "data label", f"hdf5_data_param {{ source: 'list.txt' batch_size: {batch} {more} }}")


def take(net, batches, name):
    return np.concatenate([net.forward()[name].copy() for _ in range(batches)])


def write_database(values):
    with lmdb.open("lmdb") as store, store.begin(write=True) as transaction:
        for index, value in enumerate(values):
            transaction.put(b"key%d" % index, value if isinstance(value, bytes) else value.SerializeToString())


def write_tables(folder, *ranges):
    for index, rows in enumerate(ranges):
        with h5py.File(folder / f"{index}.h5", "w") as file:
            file["data"], file["label"] = np.outer(rows, [1, -1]), np.array(rows, np.int32)
    (folder / "list.txt").write_text("".join(f"{index}.h5\n" for index in range(len(ranges))))


def test_sources_give_what_caffe_gave_and_are_left_as_they_were(device, in_tmp):
    shutil.copytree(ROOT / "tests" / "from_caffe", in_tmp, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in in_tmp.rglob("*") if path.is_file()}
    net, recorded = caffe.Net("sources.prototxt", caffe.TEST), np.load("sources.npz")
    assert sorted(recorded) == net.outputs
    for batch in range(2):
        for name, array in net.forward().items():
            np.testing.assert_array_equal(array, recorded[name][batch], name)
    assert {path: path.read_bytes() for path in in_tmp.rglob("*") if path.is_file()} == before


def test_records_come_in_order_and_wrap_mid_batch_for_two_nets_at_once(device, in_tmp):
    samples.write_lmdb(in_tmp)
    for net in [make_net(database()), make_net(database())]:
        np.testing.assert_array_equal(take(net, 12, "data"), np.tile(IMAGES, (5, 1, 1, 1)))


def test_training_crops_and_mirrors_at_random_with_the_mean_in_step(in_tmp):
    image = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
    write_database([Datum(channels=1, height=3, width=3, data=image.tobytes())])
    mean = caffe.Blob((1, 1, 3, 3))
    mean.data[...] = -9 * image.astype(float)
    (in_tmp / "mean").write_bytes(mean.to_proto().SerializeToString())
    net = make_net(database(200, "crop_size: 2 mirror: true mean_file: 'mean' scale: 0.5"), phase=caffe.TRAIN)
    crops = [5 * image[:, top : top + 2, left : left + 2] for top in (0, 1) for left in (0, 1)]
    expected = {tuple(crop[..., ::step].ravel()) for crop in crops for step in (1, -1)}
    assert {tuple(crop.ravel()) for crop in net.forward()["data"]} == expected


def test_large_records_are_transformed_by_several_threads(in_tmp):
    images = np.random.default_rng(0).integers(256, size=(9, 3, 260, 250), dtype=np.uint8)
    write_database(Datum(channels=3, height=260, width=250, data=image.tobytes(), label=-1) for image in images)
    outputs = make_net(database(9, "crop_size: 248 mean_value: [1, 2, 3] scale: 2")).forward()
    np.testing.assert_array_equal(outputs["data"], 2 * (images[..., 6:254, 1:249] - np.c_[[1, 2, 3]][..., None]))
    assert outputs["label"].tolist() == [-1] * 9


def test_a_batch_of_one_follows_each_records_shape(device, in_tmp):
    write_database(Datum(channels=1, height=1, width=width, float_data=[-1] * width) for width in (2, 5, 3))
    net = make_net(database(1), layer("AbsVal", "data", "size"), layer("Reduction", "size", "sum"))
    assert [float(net.forward()["sum"]) for _ in range(7)] == [2, 5, 3, 2, 5, 3, 2]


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


def test_a_database_that_cannot_be_read_says_why(in_tmp):
    samples.write_lmdb(in_tmp)
    with pytest.raises(CaffeError, match="add 'backend: LMDB'"):
        make_net(database().replace("backend: LMDB", ""))
    with pytest.raises(CaffeError, match="absent: no such file"):
        make_net(database(source="absent"))
    with (in_tmp / "lmdb" / "data.mdb").open("r+b") as file:
        file.truncate(file.seek(0, 2) - 1)
    with pytest.raises(CaffeError, match="cut short"):
        make_net(database())


def test_an_image_list_as_people_type_it(in_tmp):
    samples.write_images(in_tmp)
    (in_tmp / "1.png").rename(in_tmp / "with space.png")
    (in_tmp / "images.txt").write_bytes(b"\xef\xbb\xbf0.png  4 \r\n\r\nwith space.png\t-5\r\n2.png 6")
    outputs = make_net(image_list("batch_size: 3")).forward()
    assert outputs["label"].tolist() == [4, -5, 6] and np.array_equal(outputs["data"], IMAGES[:3])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("0.png 1\n1.png cat\n", r"images.txt:2: expected a path and a whole-number label"),
        ("0.png 1\nabsent.png 2\n", r"images.txt:2: absent.png: no such file"),
        ("\n", "lists no images"),
        (None, "images.txt: no such file"),
    ],
)
def test_a_bad_image_list_names_the_line(text, complaint, in_tmp):
    samples.write_images(in_tmp)
    (in_tmp / "images.txt").unlink() if text is None else (in_tmp / "images.txt").write_text(text)
    with pytest.raises(CaffeError, match=complaint):
        make_net(image_list("batch_size: 2")).forward()


def test_transform_fields_outside_transform_param_are_ignored_aloud(in_tmp, caplog):
    samples.write_images(in_tmp)
    assert np.array_equal(make_net(image_list("scale: 2")).forward()["data"], IMAGES[:1])
    assert "scale has no effect" in caplog.text


def test_images_decode_like_opencv(tmp_path):
    def decoded(image, color, **options):
        image.save(tmp_path / "image.png", **options)
        return decode_image((tmp_path / "image.png").read_bytes(), color).tolist()

    assert decoded(Image.new("RGBA", (1, 1), (1, 2, 3, 4)), None) == [[[3]], [[2]], [[1]], [[4]]]
    assert decoded(Image.new("RGBA", (1, 1), (1, 2, 3, 4)), True) == [[[3]], [[2]], [[1]]]
    assert decoded(Image.fromarray(np.array([[0x1234]], np.uint16)), False) == [[[0x12]]]
    assert decode_image(b"P5 1 1 65535\n\x12\x34", False).tolist() == [[[0x12]]]
    upside_down = Image.Exif()
    upside_down[0x0112] = 3
    assert decoded(Image.fromarray(np.array([[1, 2]], np.uint8)), False, exif=upside_down) == [[[2, 1]]]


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


def count_files(folder):
    return len(list(Path(folder).iterdir()))


def leveldb_of_many_tables():
    """A net on 600 records, labelled in order, in about half as many files."""
    options = rocksdict.Options(raw_mode=True)
    options.set_target_file_size_base(1)
    with rocksdict.Rdict("leveldb", options) as store:
        for _ in range(2):  # Only tables that overlap are cut anew.
            for label in range(600):
                datum = Datum(channels=1, height=1, width=5000, data=bytes(5000), label=label)
                store[b"%03d" % label] = datum.SerializeToString()
            store.flush()
        store.compact_range(None, None)
    assert count_files("leveldb") > 250
    return make_net(database(source="leveldb").replace("backend: LMDB", ""))


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="it counts open files in /dev/fd")
def test_a_leveldb_keeps_few_of_its_files_open(in_tmp):
    gc.collect()
    before, net = count_files("/dev/fd"), leveldb_of_many_tables()
    assert take(net, 120, "label").tolist() == list(range(600))
    assert count_files("/dev/fd") - before < 100


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_leaves_the_parent_its_leveldb(in_tmp):
    leveldb_of_many_tables()
    records = leveldb_records(in_tmp / "leveldb")
    next(records)
    if not (child := os.fork()):
        try:
            records.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert [int(next(records)[0]) for _ in range(600)] == [*range(1, 600), 0]


def test_a_database_is_still_found_after_a_change_of_directory(in_tmp, monkeypatch):
    samples.write_lmdb(in_tmp)
    net = make_net(database())
    monkeypatch.chdir(in_tmp.parent)
    np.testing.assert_array_equal(net.forward()["data"], IMAGES[:5])


def test_an_lmdb_that_the_user_holds_is_read_or_the_error_says_to_close_it(in_tmp):
    samples.write_lmdb(in_tmp)
    with lmdb.open("lmdb"):
        try:
            np.testing.assert_array_equal(make_net(database()).forward()["data"], IMAGES[:5])  # with an older lmdb
        except CaffeError as error:
            assert str(error).endswith("lmdb allows that only once; close it first")


@pytest.mark.parametrize("loaded_bytes", [0, 1 << 20], ids=["streamed", "loaded"])
def test_the_user_may_have_an_hdf5_file_open_before_and_after_the_net(loaded_bytes, in_tmp, monkeypatch):
    monkeypatch.setattr("caffe_layers.data.hdf5_data.MAX_LOADED_BYTES", loaded_bytes)
    write_tables(in_tmp, range(4))
    with h5py.File("0.h5"):
        net = make_net(hdf5(2))
        assert net.forward()["label"].tolist() == [0, 1]
    with h5py.File("0.h5") as file:
        assert net.forward()["label"].tolist() == file["label"][2:].tolist()


def test_hdf5_output_takes_the_empty_batches_of_a_filter(in_tmp):
    output = layer("HDF5Output", "a b", "", "hdf5_output_param { file_name: 'out.h5' }")
    net = make_net(inputs(x=(1,), y=(1,), keep=(1,)), layer("Filter", "x y keep", "a b"), output)
    for step, keep in enumerate([0, 1, 1, 0, 1]):
        net.forward(x=np.array([step]), y=np.zeros(1), keep=np.array([keep]))
    with h5py.File("out.h5") as file:
        assert file["data"][()].ravel().tolist() == [1, 2, 4]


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

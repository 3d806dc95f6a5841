import itertools
import shutil
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffe
from caffe.proto.caffe_pb2 import BlobProto, Datum, LayerParameter, NetParameter, V1LayerParameter
from caffe_cli.data_tools import imageset
from caffe_cli.data_tools.databases import write_database
from caffe_layers.data.readers.databases import leveldb_records
from caffe_layers.data.readers.lmdb_reader import LmdbReader
from caffe_prototxt.arrays import encode_blob
from tests.support import ROOT

FROM_CAFFE = ROOT / "tests" / "from_caffe"
RESIZE = "-resize_height=8", "-resize_width", 9  # as for the databases that Caffe made


@pytest.fixture
def convert(cli, in_tmp):
    shutil.copy(FROM_CAFFE / "images.txt", "list.txt")
    return lambda *options, **expected: cli("convert_imageset", *options, FROM_CAFFE, "list.txt", "db", **expected)


def records(folder, count=3):
    path = Path(folder)
    endless = LmdbReader(path).records() if (path / "data.mdb").exists() else leveldb_records(path)
    return [(bytes(key), bytes(value)) for key, value in itertools.islice(endless, count)]


def images(folder):
    return [caffe.io.datum_to_array(Datum.FromString(value)) for _, value in records(folder)]


def tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
def test_the_records_are_caffes(convert, backend):
    convert(*RESIZE, f"--backend={backend}", "--shuffle=false", "--nogray", "-check_size=true")
    assert records("db", 4) == records(FROM_CAFFE / "leveldb", 4)


def test_processes_write_the_same(convert, monkeypatch):
    monkeypatch.setattr(imageset, "WORTH_PROCESSES", 1)
    convert(*RESIZE)
    assert records("db") == records(FROM_CAFFE / "leveldb")


def test_a_list_as_people_save_it(convert):
    Path("list.txt").write_bytes(b"\xef\xbb\xbfa.png\t3 \r\n\r\n  b.png   1\r\nc.png 2")
    convert(*RESIZE)
    assert records("db") == records(FROM_CAFFE / "leveldb")


def test_encoded_images(convert):
    convert(*RESIZE, "--encode_type=png")
    assert np.array_equal(images("db"), images(FROM_CAFFE / "lmdb_encoded"))
    convert("--encoded", "--overwrite")
    assert Datum.FromString(records("db")[0][1]).data == (FROM_CAFFE / "a.png").read_bytes()
    convert("--encoded", "--gray", "--overwrite")
    assert [image.shape for image in images("db")] == [(1, 11, 7), (1, 6, 13), (1, 8, 9)]


def test_shuffling_follows_the_seed_and_keeps_the_labels(convert):
    Path("list.txt").write_text("".join(f"{'ab'[label % 2]}.png {label}\n" for label in range(30)))
    orders = []
    for seed in (1, 1, 2):
        convert("-shuffle", "--seed", seed, "--overwrite")
        stored = [Datum.FromString(value) for _, value in records("db", 30)]
        assert all(datum.height == (11, 6)[datum.label % 2] for datum in stored)
        orders.append([datum.label for datum in stored])
    assert orders[0] == orders[1] != orders[2] and sorted(orders[2]) == list(range(30))


@pytest.mark.parametrize(
    ("line", "options", "complaint"),
    [
        ("absent.png 1", [], "absent.png: no such file; --skip-unreadable"),
        ("images.txt 1", ["--backend", "leveldb"], "images.txt: cannot decode"),
        ("b.png cat", [], "list.txt:2: expected a path and a whole-number label"),
        ("b.png 9999999999", [], "does not fit 32 bits"),
        ("b.png 1", ["--check-size"], "it is 3x6x13, but the first image is 3x11x7"),
        ("b.png 1", ["--encode-type", "doc"], "cannot encode an image as 'doc'"),
        ("b.png 1", ["--resize-width", 3], "Give both"),
    ],
)
def test_a_failure_leaves_what_was_there(convert, line, options, complaint):
    convert()
    Path("list.txt").write_text(f"a.png 0\n{line}\n")
    before = tree()
    assert complaint in convert("--overwrite", *options, status=2).stderr
    assert tree() == before


def test_unreadable_images_can_be_left_out(convert):
    Path("list.txt").write_text("absent.png 0\nb.png 1\n")
    result = convert("--skip-unreadable")
    assert "list.txt:1" in result.stderr and "1 of 2 images" in result.stdout
    assert [key for key, _ in records("db", 2)] == [b"00000001_b.png"] * 2


def test_nothing_is_replaced_unasked(cli, convert):
    convert(*RESIZE)
    Path("db/notes.txt").write_text("mine")
    before = tree()
    assert "pass --overwrite" in convert(status=2).stderr
    assert "'notes.txt' is not part of one" in convert("--overwrite", status=2).stderr
    assert "pass --overwrite" in cli("compute-image-mean", "db", "list.txt", status=2).stderr
    assert "in the database" in cli("compute-image-mean", "db", "db/data.mdb", "--overwrite", status=2).stderr
    assert "pass --overwrite" in cli("upgrade", FROM_CAFFE / "weighted.prototxt", "list.txt", status=2).stderr
    assert tree() == before


@given(st.sampled_from(["lmdb", "leveldb"]), st.dictionaries(st.binary(min_size=1), st.integers(0, 40_000), min_size=1))
def test_databases_read_back_whole(in_tmp, backend, sizes):
    written = [(key, np.random.default_rng(size).bytes(size)) for key, size in sorted(sizes.items())]
    write_database("db", backend, written)
    assert records("db", len(written) + 1) == [*written, written[0]]


def test_an_lmdb_grows_as_needed(in_tmp):
    write_database("db", "lmdb", ((b"%02d" % index, bytes(1 << 20)) for index in range(40)))
    with lmdb.open("db", readonly=True) as database:
        assert database.stat()["entries"] == 40


@pytest.mark.parametrize("database", ["leveldb", "lmdb_encoded"])
def test_the_mean_of_caffes_databases(cli, in_tmp, database):
    expected = np.mean(images(FROM_CAFFE / "leveldb"), axis=0)
    result = cli("compute_image_mean", FROM_CAFFE / database, "mean.binaryproto")
    blob = BlobProto.FromString(Path("mean.binaryproto").read_bytes())
    assert (blob.num, blob.channels, blob.height, blob.width) == (1, 3, 8, 9)
    np.testing.assert_allclose(blob.data, expected.ravel(), rtol=1e-7)
    assert f"mean_value channel [2]: {expected[2].mean():g}" in result.stdout


def write_datums(arrays):
    datums = (caffe.io.array_to_datum(array, index).SerializeToString() for index, array in enumerate(arrays))
    write_database("db", "lmdb", ((b"%04d" % index, datum) for index, datum in enumerate(datums)))


def test_the_mean_of_many_bytes_and_some_floats(cli, in_tmp):
    write_datums([np.full((1, 2, 2), 255, np.uint8)] * 999 + [np.full((1, 2, 2), -745.0)])
    assert cli("compute-image-mean", "db").stdout == "Processed 1,000 images of 1x2x2\nmean_value channel [0]: 254\n"


def test_a_mean_needs_images_of_one_shape(cli, in_tmp):
    write_datums([np.ones((1, 2, 3), np.uint8), np.ones((1, 3, 2), np.uint8)])
    error = cli("compute-image-mean", "db", "mean", status=2).stderr
    assert "db: record '0001': it is 1x3x2, but the first image is 1x2x3" in error and not Path("mean").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("layers { name: 'é' type: RELU blobs_lr: 2 }", 'layer { name: "é" type: "ReLU" param { lr_mult: 2.0 } }'),
        ("solver_type: ADAM net: 'a'", 'net: "a" type: "Adam"'),
    ],
)
def test_upgrading_text(cli, in_tmp, old, new):
    Path("file").write_text(old, "utf-8")
    cli("upgrade", "file", "file", "--overwrite")
    assert Path("file").read_text("utf-8").split() == new.split()


def test_upgrading_weights(cli, in_tmp):
    blobs = [encode_blob(np.arange(3, dtype=np.float32))]
    old = V1LayerParameter(name="fc", type=V1LayerParameter.INNER_PRODUCT, blobs=blobs)
    Path("old.caffemodel").write_bytes(NetParameter(layers=[old]).SerializeToString())
    cli("upgrade", "old.caffemodel", "new.caffemodel")
    new = NetParameter.FromString(Path("new.caffemodel").read_bytes())
    assert new == NetParameter(layer=[LayerParameter(name="fc", type="InnerProduct", blobs=blobs)])


def test_upgrading_drops_no_unknown_field(cli, in_tmp):
    Path("old").write_text("layers { name: 'a' type: RELU unheard_param { x: 1 } }")
    Image.new("L", (1, 1)).save("image.png")
    assert "unheard_param" in cli("upgrade", "old", "new", status=2).stderr
    assert "this is an image" in cli("upgrade", "image.png", "new", status=2).stderr
    assert not Path("new").exists()

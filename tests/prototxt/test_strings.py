"""Names and paths that are not UTF-8."""

import os
import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe_prototxt.arrays import encode_blob
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import NetParameter
from caffe_prototxt.strings import as_bytes, as_text, unescape
from caffe_prototxt.weights import read_blob
from tests.support import ROOT, dense, inputs, layer, make_net


@given(st.binary().filter(lambda content: b"\xee" not in content))
def test_any_bytes_pass_through_a_message(content):
    assert as_bytes(NetParameter(name=as_text(content)).name) == content
    assert unescape("".join(f"\\{byte:03o}" for byte in content)) == content


def test_names_in_another_encoding_stay_apart_and_are_saved_as_they_were(tmp_path):
    model, weights = tmp_path / "net.prototxt", tmp_path / "w"
    model.write_text(inputs(x=(1, 2)) + dense("x", "一", 2) + dense("一", "二", 2), encoding="gbk")
    (net := caffe.Net(model, caffe.TEST)).save(weights)
    assert b"\n\x02" + "二".encode("gbk") in weights.read_bytes()
    saved, loaded = (
        [blobs[0].data for blobs in each.params.values()] for each in (net, caffe.Net(model, caffe.TEST, weights))
    )
    assert len(saved) == 2 and np.array_equal(saved, loaded)


def test_weights_that_0_2_0_saved_under_such_a_name_still_load(tmp_path):
    model, weights = tmp_path / "net.prototxt", tmp_path / "w"
    model.write_text(inputs(x=(1, 2)) + dense("x", "café", 1), encoding="latin-1")
    blobs = [encode_blob(np.full(shape, 7.0)) for shape in [(1, 2), (1,)]]
    weights.write_bytes(NetParameter(layer=[{"name": "caf\ufffd", "blobs": blobs}]).SerializeToString())
    assert caffe.Net(model, caffe.TEST, weights).layers[1].blobs[0].data.tolist() == [[7, 7]]


def test_a_database_in_such_a_folder_is_read(in_tmp):
    shutil.copytree(ROOT / "examples/data/lmdb", os.fsdecode(b"caf\xe9"))
    source = layer("Data", "", "x label", r"data_param { source: 'caf\351' backend: LMDB batch_size: 2 }")
    assert len(make_net(source).forward()["label"]) == 2


def test_a_path_in_another_encoding_opens_whether_raw_escaped_or_binary(in_tmp):
    (in_tmp / os.fsdecode(b"caf\xe9")).write_bytes(encode_blob(np.ones(3)).SerializeToString())
    binary = NetParameter(layer=[{"transform_param": {"mean_file": "caf?"}}]).SerializeToString()
    text = b"layer { transform_param { mean_file: 'caf?' } }"
    for content in (text.replace(b"?", b"\xe9"), text.replace(b"?", rb"\351"), binary.replace(b"?", b"\xe9")):
        (in_tmp / "net").write_bytes(content)
        assert read_blob(read_net("net").layer[0].transform_param.mean_file).data.tolist() == [1, 1, 1]

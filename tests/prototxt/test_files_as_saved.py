"""Nets, solvers and weights as editors, browsers and broken downloads leave them."""

import contextlib
import gzip

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.nets import parse_net, read_net
from caffe_prototxt.schema import LayerParameter, NetParameter, SolverParameter
from caffe_prototxt.solvers import parse_solver, read_solver
from caffe_prototxt.weights import read_blob, read_weights, write_caffemodel, write_hdf5

NET = '# a net\nname: "small"\nlayer {\n  name: "act" # it\n  type: "ReLU"\n}\n'
SOLVER = '# a solver\nnet: "small.prototxt"\nbase_lr: 0.5 # it\nmax_iter: 7\n'
CLEAN = {
    read_net: (NET, NetParameter(name="small", layer=[{"name": "act", "type": "ReLU"}])),
    read_solver: (SOLVER, SolverParameter(net="small.prototxt", base_lr=0.5, max_iter=7)),
}
FORMS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "two BOMs": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "stray bytes in comments": lambda text: text.encode().replace(b"# ", b"# \0\x01\xff\xe9\x0c\x85 "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "DOS's end of file": lambda text: text.encode() + b"\x1a",
    "no last newline": lambda text: text.strip().encode(),
}
LAYERS = [(LayerParameter(name="a"), [np.ones((2, 3), np.float32), np.ones(2, np.float32)])]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("read", CLEAN)
def test_a_saved_form_gives_the_clean_result(read, form, tmp_path):
    text, expected = CLEAN[read]
    (tmp_path / "file").write_bytes(FORMS[form](text))
    assert read(tmp_path / "file") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (gzip.compress(b"layer { }", mtime=0), "unpack"),
        (NET.encode("utf-16"), "UTF-16"),
    ],
    ids=["HTML", "LFS", "gzip", "UTF-16"],
)
@pytest.mark.parametrize("read", [read_net, read_solver, read_weights, read_blob])
def test_another_kind_of_file_is_recognised(read, content, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(CaffeError, match=f"file: .*{cause}"):
        read(tmp_path / "file")


@pytest.mark.parametrize(
    ("read", "name", "cause"),
    [
        (read_net, "solver", "this is a solver"),
        (read_net, "w.caffemodel", "these are weights"),
        (read_net, "w.h5", "HDF5"),
        (read_solver, "net", "this is a net"),
        (read_solver, "w.caffemodel", "such as weights"),
        (read_weights, "net", "this is text"),
        (read_weights, "solver", "this is text"),
    ],
)
def test_caffes_files_in_each_others_places_are_recognised(read, name, cause, tmp_path):
    (tmp_path / "net").write_text(NET)
    (tmp_path / "solver").write_text(SOLVER)
    write_caffemodel(tmp_path / "w.caffemodel", "", LAYERS)
    write_hdf5(tmp_path / "w.h5", LAYERS)
    with pytest.raises(CaffeError, match=cause):
        read(tmp_path / name)


def test_a_binary_net_with_a_forks_fields_is_refused(tmp_path):
    (tmp_path / "net").write_bytes(b"\xa2\x06\x07" + b"\x0a\x01a" + b"\x80\xfa\x01\x01")  # field 4000 in a layer
    with pytest.raises(CaffeError, match="give a fork's net as text"):
        read_net(tmp_path / "net")


def test_a_binary_net_with_a_name_that_is_not_utf8_is_refused(tmp_path):
    (tmp_path / "net").write_bytes(NetParameter(layer=[{"top": ["x"]}]).SerializeToString().replace(b"x", b"\x80"))
    with pytest.raises(CaffeError, match="nor a whole binary net"):
        read_net(tmp_path / "net")


def test_a_solver_and_the_nets_inside_it_are_upgraded():
    old = "layers { name: 'act' type: RELU }"
    solver = parse_solver(f"solver_type: RMSPROP net_param {{ {old} }} test_net_param {{ {old} }}")
    assert solver == SolverParameter(type="RMSProp", net_param=parse_net(old), test_net_param=[parse_net(old)])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\nbase_rl: 1", ":2:1: SolverParameter has no field 'base_rl'; did you mean 'base_lr'"),
        ("solver_mode: gpu", "did you mean 'GPU'"),
        ("solver_type: ADAM type: 'Adam'", "not both"),
        ("snapshot_prefix: 'models\\first'", "forward slashes"),
        ("# nothing", "empty"),
    ],
)
def test_a_solvers_mistakes_are_named(text, complaint):
    with pytest.raises(CaffeError, match=complaint):
        parse_solver(text)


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


@given(st.lists(st.tuples(st.integers(0, 60), st.binary(max_size=3)), min_size=1, max_size=3))
def test_a_damaged_caffemodel_gives_its_values_or_a_clear_error(tmp_path_factory, changes):
    path = tmp_path_factory.mktemp("damaged") / "w"
    write_caffemodel(path, "net", LAYERS)
    content = bytearray(path.read_bytes())
    for place, replacement in changes:
        content[place : place + 1] = replacement
    path.write_bytes(content)
    with contextlib.suppress(CaffeError):
        assert sum(blob.data.nbytes for blobs in read_weights(path).values() for blob in blobs) < len(content)
    with contextlib.suppress(CaffeError):
        assert read_net(path).layer


def test_hdf5_weights_are_read_while_the_user_has_them_open(tmp_path):
    write_hdf5(tmp_path / "w", LAYERS)
    with h5py.File(tmp_path / "w") as file:
        assert np.array_equal(read_weights(tmp_path / "w")["a"][0].data, file["data/a/0"])

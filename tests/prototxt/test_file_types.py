"""Files that are given by mistake."""

import gzip

import pytest

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.nets import read_net
from caffe_prototxt.solvers import read_solver
from caffe_prototxt.weights import read_blob, read_weights, write_caffemodel, write_hdf5
from tests.prototxt.support import LAYERS, NET, SOLVER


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

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from caffe_prototxt.arrays import decode_blob, encode_blob
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.files import replacing
from caffe_prototxt.schema import BlobProto, NetParameter
from caffe_prototxt.weights import read_weights

SMALL = BlobProto(shape={"dim": [2]}, data=[1, 2])


@given(arrays.arrays(st.sampled_from([np.float32, np.float64]), arrays.array_shapes(min_dims=0, max_dims=5)))
def test_blobs_are_encoded_as_protobuf_would_and_read_back(array):
    proto = encode_blob(array, diff=array)
    assert tuple(proto.shape.dim) == array.shape
    np.testing.assert_array_equal(proto.double_data if array.dtype == np.float64 else proto.data, array.ravel())
    for found in decode_blob(proto)[:2]:
        np.testing.assert_array_equal(found, array, strict=True)


def test_doubles_win_and_legacy_shapes_fit_from_the_right():
    stored = decode_blob(BlobProto(num=1, channels=1, height=1, width=2, data=[0, 0], double_data=[3, 4]))
    assert stored.data.tolist() == [[[[3, 4]]]]
    assert [stored.fits(shape) for shape in [(2,), (1, 2), (2, 1), (1, 1, 1, 1, 2)]] == [True, True, False, False]
    assert not decode_blob(SMALL).fits((1, 2))


def test_weights_of_every_age_are_read_whatever_a_fork_added(tmp_path):
    net = NetParameter(layer=[{"name": "new", "blobs": [SMALL]}, {"name": "none"}])
    net.layers.add(name="v1", blobs=[SMALL, SMALL])
    net.layers.add(layer={"name": "v0", "blobs": [SMALL]})
    # A layer whose field 106 is not the ConvolutionParameter that BVLC's schema expects.
    forked = b"\x0a\x04fork" + b"\xd2\x06\x02\xff\xff" + b"\x3a" + bytes([SMALL.ByteSize()]) + SMALL.SerializeToString()
    (tmp_path / "w").write_bytes(net.SerializeToString() + b"\xa2\x06" + bytes([len(forked)]) + forked)
    found = {name: [blob.data.tolist() for blob in blobs] for name, blobs in read_weights(tmp_path / "w").items()}
    assert found == {"new": [[1, 2]], "v1": [[1, 2], [1, 2]], "v0": [[1, 2]], "fork": [[1, 2]]}


def test_a_file_cut_inside_a_layer_is_refused(tmp_path):
    whole = NetParameter(layer=[{"name": "a", "blobs": [SMALL]}]).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "w").write_bytes(whole[:length])
        with pytest.raises(CaffeError, match="cut short"):
            read_weights(tmp_path / "w")


@given(st.data())
def test_a_damaged_blob_gives_values_of_its_shape_or_a_clear_error(data):
    content = bytearray(BlobProto(shape={"dim": [2, 3]}, data=range(6), diff=range(6)).SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(CaffeError):
        assert decode_blob(memoryview(content)).data.size <= 12


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def test_an_array_too_large_for_protobuf_is_refused_before_it_is_copied():
    half = np.broadcast_to(np.float32(0), 2**28)
    with pytest.raises(CaffeError, match=r"a BlobProto holds 2 GiB at most, not 2\.0 GiB"):
        encode_blob(half, diff=half)


def test_an_empty_blob_of_an_impossible_shape_is_refused():
    with pytest.raises(CaffeError, match="a stored blob of shape 2147483647x"):
        decode_blob(BlobProto(shape={"dim": [2**31 - 1] * 3 + [0]}))

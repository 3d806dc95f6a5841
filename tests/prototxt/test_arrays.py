import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from caffe_prototxt.arrays import decode_blob, encode_blob
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.schema import BlobProto, Type
from tests.prototxt.support import SMALL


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


@given(st.data())
def test_a_damaged_blob_gives_values_of_its_shape_or_a_clear_error(data):
    content = bytearray(BlobProto(shape={"dim": [2, 3]}, data=range(6), diff=range(6)).SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(CaffeError):
        assert decode_blob(memoryview(content)).data.size <= 12


def test_an_array_too_large_for_protobuf_is_refused_before_it_is_copied():
    half = np.broadcast_to(np.float32(0), 2**28)
    with pytest.raises(CaffeError, match=r"a BlobProto holds 2 GiB at most, not 2\.0 GiB"):
        encode_blob(half, diff=half)


def test_an_empty_blob_of_an_impossible_shape_is_refused():
    with pytest.raises(CaffeError, match="a stored blob of shape 2147483647x"):
        decode_blob(BlobProto(shape={"dim": [2**31 - 1] * 3 + [0]}))


def test_raw_bytes_of_another_type_are_refused():
    with pytest.raises(CaffeError, match="not stored as doubles, floats or"):
        decode_blob(BlobProto(shape={"dim": [1]}, raw_data_type=Type.Value("INT"), raw_data=bytes(4)))

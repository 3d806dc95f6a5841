import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe import Blob, CaffeError
from caffe_core import Head
from caffe_prototxt.schema import BlobProto
from tests.support import normal

shapes = st.lists(st.integers(1, 5), max_size=5).map(tuple)


def filled(shape, dtype=np.float32):
    blob = Blob(shape, dtype)
    blob.data[...], blob.diff[...] = normal(*shape), normal(*shape, seed=1)
    return blob


def test_an_empty_blob_has_no_axes_and_no_elements_and_a_scalar_has_one():
    assert (Blob().shape, Blob().count, Blob().data.size) == ((), 0, 0)
    assert (Blob(()).shape, Blob(()).count, Blob(()).data.shape) == ((), 1, ())
    assert Blob((0, 3)).diff.shape == (0, 3)


def test_legacy_axes_are_padded_on_the_right():
    blob = Blob((2, 3))
    assert (blob.num, blob.channels, blob.height, blob.width) == (2, 3, 1, 1)
    assert blob.offset(1, 2, 0, 0) == 5
    with pytest.raises(CaffeError, match="no num"):
        _ = Blob((1, 2, 3, 4, 5)).num


@given(shapes, st.data())
def test_offset_is_the_position_in_row_major_order(shape, data):
    index = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    given_axes = data.draw(st.integers(0, len(shape)))
    whole = index[:given_axes] + (0,) * (len(shape) - given_axes)
    assert Blob(shape).offset(*index[:given_axes]) == np.arange(np.prod(shape, dtype=int)).reshape(shape)[whole]


def test_an_offset_outside_the_blob_is_refused():
    with pytest.raises(CaffeError, match="outside"):
        Blob((2, 3)).offset(0, 3)


def test_reshape_reallocates_only_to_grow():
    blob = Blob((2, 3))
    blob.data[...] = [[1, 2, 3], [4, 5, 6]]
    blob.reshape(2)
    assert blob.data.tolist() == [1, 2]
    blob.reshape(3, 2)
    assert blob.data.tolist() == [[1, 2], [3, 4], [5, 6]]
    blob.reshape(7)
    assert blob.data.tolist() == [0] * 7


@pytest.mark.parametrize(
    ("shape", "complaint"), [((1,) * 33, "32 axes"), ((2, -1), "negative"), ((2**16, 2**15), "limit")]
)
def test_shapes_past_the_limits_are_refused(shape, complaint):
    with pytest.raises(CaffeError, match=complaint):
        Blob(shape)


def test_update_subtracts_the_diff_where_the_head_is(device):
    blob = filled((4, 3))
    blob.edit("data", device)
    blob.update()
    assert blob.memory["data"].head is (Head.HEAD_AT_GPU if device.is_gpu else Head.HEAD_AT_CPU)
    np.testing.assert_array_equal(blob.data, normal(4, 3) - normal(4, 3, seed=1))


def test_copy_from_takes_the_data_or_the_diff(device):
    source, target = filled((2, 3)), Blob((6,))
    with pytest.raises(CaffeError, match="2x3 into one of 6"):
        target.copy_from(source)
    target.copy_from(source, copy_diff=True, reshape=True)
    assert np.array_equal(target.diff, source.diff) and not target.data.any()
    target.copy_from(source)
    assert np.array_equal(target.data, source.data)


@given(shapes, st.sampled_from([np.float32, np.float64]), st.booleans())
def test_a_blob_survives_its_proto(shape, dtype, with_diff):
    source, target = filled(shape, dtype), Blob(dtype=dtype)
    target.from_proto(BlobProto.FromString(source.to_proto(with_diff).SerializeToString()))
    np.testing.assert_array_equal(target.data, source.data, strict=True)
    np.testing.assert_array_equal(target.diff, source.diff * with_diff)


def test_from_proto_without_reshaping_checks_the_shape():
    with pytest.raises(CaffeError, match="stored shape is 3x2, but 2x3"):
        Blob((2, 3)).from_proto(filled((3, 2)).to_proto(), reshape=False)


def test_only_mutable_arrays_can_be_written_and_a_view_keeps_one_held():
    blob = Blob((4,))
    assert not blob.cpu_data().flags.writeable and not blob.is_held("data")
    view = blob.data.reshape(2, 2)[1]
    assert blob.is_held("data")
    del view
    assert not blob.is_held("data")


def test_set_cpu_data_adopts_the_array():
    blob, array = Blob((3,)), np.zeros(3, np.float32)
    blob.set_cpu_data(array)
    array[1] = 7
    assert blob.data.tolist() == [0, 7, 0]

import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffe
from caffe.proto import caffe_pb2
from tests.pycaffe.scenarios import values

sizes = st.tuples(st.integers(1, 30), st.integers(1, 30))


@given(sizes, sizes, st.integers(1, 4), st.integers(0, 1))
def test_resizing_keeps_to_the_range_of_the_image(old, new, channels, order):
    image = values(*old, channels) + 3
    resized = caffe.io.resize_image(image, new, order)
    assert resized.shape == (*new, channels)
    assert image.min() - 1e-5 <= resized.min() and resized.max() <= image.max() + 1e-5


@pytest.mark.parametrize(("shape", "order"), [((4, 4, 3), 2), ((4, 4, 2), 3), ((4, 3), 1), ((0, 4, 3), 1)])
def test_what_cannot_be_resized_as_in_pycaffe_is_refused(shape, order):
    with pytest.raises(ValueError, match=r"interp_order|three axes"):
        caffe.io.resize_image(np.ones(shape), (2, 2), order)


@given(st.permutations(range(3)), st.floats(0.5, 255), st.floats(0.01, 2))
def test_deprocess_undoes_preprocess_and_neither_alters_its_argument(order, raw_scale, input_scale):
    transformer, image = caffe.io.Transformer({"x": (2, 3, 4, 5)}), values(4, 5, 3)
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_channel_swap("x", order)
    transformer.set_raw_scale("x", raw_scale)
    transformer.set_input_scale("x", input_scale)
    transformer.set_mean("x", values(3, 4, 5))
    item = transformer.preprocess("x", image)
    before = item.copy()
    np.testing.assert_allclose(transformer.deprocess("x", item), values(4, 5, 3), atol=1e-5)
    assert np.array_equal(image, values(4, 5, 3)) and np.array_equal(item, before)


def test_scaling_alone_leaves_the_callers_image():
    transformer, image = caffe.io.Transformer({"x": (1, 1, 2, 2)}), np.ones((2, 2, 1), np.float32)
    transformer.set_transpose("x", (2, 0, 1))
    transformer.set_raw_scale("x", 255)
    item = transformer.preprocess("x", image)
    assert item.max() == 255 and image.max() == 1
    assert np.array_equal(transformer.deprocess("x", item), image)


def test_a_mean_image_of_another_size_is_resized():
    transformer = caffe.io.Transformer({"x": (1, 3, 2, 2)})
    transformer.set_mean("x", np.arange(3.0)[:, None, None] * np.ones((3, 7, 5)))
    np.testing.assert_allclose(transformer.mean["x"], np.arange(3.0)[:, None, None] * np.ones((3, 2, 2)), atol=1e-6)


@pytest.mark.parametrize(
    ("method", "arguments", "complaint"),
    [
        ("set_raw_scale", ("y", 1), "'y' is not among the inputs"),
        ("set_mean", ("x", np.ones(2)), "'x' has 3 channels, and the mean has 2"),
        ("set_mean", ("x", np.ones((1, 3, 2, 2))), "one to three axes"),
        ("set_channel_swap", ("x", (1, 0)), "3 channels"),
        ("set_transpose", ("x", (1, 0)), "3 axes"),
    ],
)
def test_the_transformer_names_mistakes(method, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        getattr(caffe.io.Transformer({"x": (1, 3, 2, 2)}), method)(*arguments)


@given(st.lists(st.integers(1, 4), max_size=5))
def test_arrays_survive_blobprotos(shape):
    array = values(int(np.prod(shape))).reshape(shape)
    blob = caffe.io.array_to_blobproto(array, -array)
    assert np.array_equal(caffe.io.blobproto_to_array(blob), array)
    assert np.array_equal(caffe.io.blobproto_to_array(blob, return_diff=True), -array)
    (again,) = caffe.io.blobprotovector_str_to_arraylist(caffe.io.arraylist_to_blobprotovector_str([array]))
    assert np.array_equal(again, array) and again.flags.writeable


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_arrays_survive_datums_and_pickling(dtype):
    array = (values(2, 3, 4) * 200).astype(dtype).transpose(2, 0, 1)
    datum = pickle.loads(pickle.dumps(caffe.io.array_to_datum(array, np.int64(5))))
    assert isinstance(datum, caffe_pb2.Datum) and datum.label == 5
    assert np.array_equal(caffe.io.datum_to_array(datum), array)


def test_an_encoded_datum_is_decoded_to_bgr():
    Image.new("RGB", (2, 1), (1, 2, 3)).save(file := io.BytesIO(), "png")
    array = caffe.io.datum_to_array(caffe_pb2.Datum(data=file.getvalue(), encoded=True))
    assert array.tolist() == [[[3, 3]], [[2, 2]], [[1, 1]]]


def test_a_pgm_of_16_bits_keeps_its_range(tmp_path):
    (tmp_path / "deep.pgm").write_bytes(b"P5 1 1 65535\n\x33\x33")
    assert caffe.io.load_image(tmp_path / "deep.pgm").ravel().tolist() == pytest.approx([0.2] * 3)

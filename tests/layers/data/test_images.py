import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from caffe import CaffeError
from caffe_layers.data.images.decoding import decode_image

with np.load(Path(__file__).with_name("odd_images.npz")) as recorded:  # by record_odd_images.py
    RECORDED = dict(recorded)
FILES = {name: content.tobytes() for name, content in RECORDED.items() if ":" not in name}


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


@pytest.mark.parametrize("name", FILES)
def test_oddly_saved_images_give_the_pixels_of_opencv(name):
    for color in (True, False, None):
        if (expected := RECORDED.get(f"{name}:{color}")) is not None:
            np.testing.assert_array_equal(decode_image(FILES[name], color), expected, f"color={color}", strict=True)


def test_a_jpeg_that_ends_early_is_named(caplog):
    decode_image(FILES["jpeg RGB"], True, "whole.jpg")
    decode_image(FILES["jpeg cut short"], True, "short.jpg")
    assert [message.split(";")[0] for message in caplog.messages] == ["short.jpg: the JPEG ends early"]


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(list(FILES)), st.integers(0, 999), st.binary(max_size=1), st.sampled_from([True, False, None]))
def test_a_damaged_image_is_decoded_or_refused(name, place, replacement, color):
    content = bytearray(FILES[name])
    place %= len(content)
    content[place : place + 1] = replacement
    with contextlib.suppress(CaffeError):
        assert len(decode_image(bytes(content), color)) in {True: [3], False: [1], None: [1, 3, 4]}[color]

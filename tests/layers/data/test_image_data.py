from pathlib import Path

import numpy as np
import pytest

from caffe import CaffeError
from caffe_layers.data import samples
from tests.layers.data.support import IMAGES, image_list
from tests.support import make_net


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


@pytest.mark.parametrize("line", ["in/0.png  7", "in\\0.png 7", '"in\\0.png" 7', " .\\in\\0.png\t7.0 "])
def test_a_listed_image_as_people_write_it(line, in_tmp):
    (in_tmp / "in").mkdir()
    samples.write_images(in_tmp / "in")
    Path("images.txt").write_bytes(f"\ufeff\r\n{line}\r\n\r\n".encode())
    outputs = make_net(image_list()).forward()
    assert outputs["label"].tolist() == [7] and np.array_equal(outputs["data"], IMAGES[:1])

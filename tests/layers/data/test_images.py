import numpy as np
from PIL import Image

from caffe_layers.data.images import decode_image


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

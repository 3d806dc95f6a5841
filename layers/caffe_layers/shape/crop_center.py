from collections.abc import Sequence

from caffe_core import Shape
from caffe_layers import Case, register
from caffe_layers.shape.crop import Crop
from caffe_prototxt.errors import require, shape_text


@register
class CropCenter(Crop):
    """Cuts each axis's `crop_size` off both of its ends."""

    bottoms = (1, 1)
    cases = (Case("crop_size: [0, 1, 2, 1]", [(2, 5, 7, 4)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.offsets = list(self.spec.crop_center_param.crop_size)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        whole = shape_text(bottom[0])
        require(len(self.offsets) == len(bottom[0]), f"give one crop_size for each axis of {whole}")
        shape = tuple(size - 2 * cut for size, cut in zip(bottom[0], self.offsets, strict=True))
        fits = all(size > 0 for size, cut in zip(shape, self.offsets, strict=True) if cut)
        require(fits, f"crop_size {self.offsets} leaves nothing of {whole}")
        return [shape]

import math
from collections.abc import Sequence

from caffe_core import Blob, Shape, caffe_mul, ops
from caffe_layers import Case, Layer, register, shapes_text
from caffe_prototxt.errors import require


@register
class Axpy(Layer):
    """a·x + y, where a has one value for each channel of each image.

    The bottoms are a, x and y, as in SENet. OpenCV's importer instead scales the third and adds the second.
    """

    bottoms = (3, 3)
    cases = (Case("", [(2, 5, 1, 1), (2, 5, 4, 3), (2, 5, 4, 3)]), Case("", [(2, 5), (2, 5, 4), (2, 5, 4)]))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        a, x, y = bottom
        fits = len(x) > 1 and x == y and a[:2] == x[:2] and math.prod(a[2:]) == 1
        require(fits, f"it needs a factor for each channel, then two blobs of one shape, not {shapes_text(bottom)}")
        return [x]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        a, x, y = (self.planes(self.data(blob)) for blob in bottom)
        result = self.planes(self.mutable_data(top[0]))
        caffe_mul(x, a, result)
        result += y

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        a, x, dy = map(self.planes, (self.data(bottom[0]), self.data(bottom[1]), self.diff(top[0])))
        if propagate_down[0]:
            self.set_diff(bottom[0], (dy * x).sum(axis=2))
        if propagate_down[1]:
            caffe_mul(dy, a, self.planes(self.mutable_diff(bottom[1])))
        if propagate_down[2]:
            self.set_diff(bottom[2], self.diff(top[0]))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Excitation(factors=0)

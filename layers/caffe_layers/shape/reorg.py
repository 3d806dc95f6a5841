from collections.abc import Iterable, Sequence

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.shape.rearranging import Rearranging
from caffe_prototxt.errors import require, shape_text


@register
class Reorg(Rearranging):
    """Darknet's reorg: divides height and width by `stride` and multiplies the channels by its square, or `reverse`.

    Without `reverse` it differs from space-to-depth: it reads the bottom as if in the shape that `reverse` would give.
    """

    cases = (Case("stride: 2", [(2, 8, 4, 6)]), Case("stride: 3 reverse: true", [(2, 18, 2, 3)]))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        param, shape = self.spec.reorg_param, bottom[0]
        step = param.stride
        require(step > 0, "stride must be given and be at least 1")
        fits = len(shape) == 4 and shape[1] % step**2 == 0
        require(fits, f"the bottom needs four axes and a multiple of {step**2} channels, and is {shape_text(shape)}")
        images, channels, height, width = shape
        if param.reverse:
            return [(images, channels // step**2, height * step, width * step)]
        require(height % step == width % step == 0, f"stride {step} must divide the size {height}x{width}")
        return [(images, channels * step**2, height // step, width // step)]

    def view_pairs(self, x: Array, y: Array) -> Iterable[tuple[Array, Array]]:
        param, (images, _, height, width) = self.spec.reorg_param, x.shape
        deep, wide = (x, y) if param.reverse else (y, x)
        deep = deep.reshape(images, param.stride, param.stride, -1, height, width)
        wide = wide.reshape(images, -1, height, param.stride, width, param.stride).transpose(0, 3, 5, 1, 2, 4)
        # One pair for each column offset, so that NumPy's innermost loop runs along a row and not over `stride` values.
        pairs = [(deep[:, :, column], wide[:, :, column]) for column in range(param.stride)]
        return pairs if param.reverse else [pair[::-1] for pair in pairs]

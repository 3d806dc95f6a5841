from collections.abc import Callable, Sequence

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, Layer, register
from caffe_layers.vision.geometry import require_four_axes
from caffe_prototxt.errors import require


@register
class LRN(Layer):
    """x·(k + alpha·mean(x²))^−beta, with the mean over nearby channels or over a square of one channel."""

    cases = (
        Case("local_size: 5 alpha: 0.8", [(2, 20, 4, 3)]),
        Case("local_size: 3 beta: 0.6 k: 2"),
        Case("local_size: 3 norm_region: WITHIN_CHANNEL"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.lrn_param
        require(param.local_size % 2, f"local_size must be odd, not {param.local_size}")
        self.size, self.alpha, self.beta = param.local_size, param.alpha, param.beta
        self.across = param.norm_region == param.ACROSS_CHANNELS
        self.k = param.k if self.across else 1  # Caffe ignores k within a channel.

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_four_axes(bottom[0])
        return [bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for x, y in self.by_images(self.data(bottom[0]), self.mutable_data(top[0])):
            y[...] = self.formula(self.local_mean).value(x)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        arrays = self.data(bottom[0]), self.data(top[0]), self.diff(top[0]), self.mutable_diff(bottom[0])
        for x, y, dy, dx in self.by_images(*arrays):
            dx[...] = self.formula(self.local_mean).gradient(0, [x], y, dy)

    def formula(self, mean: Callable[[Array], Array]) -> ops.Formula:
        def scale(x: Array) -> Array:
            return self.k + self.alpha * mean(x * x)

        def gradient(index: int, xs: Sequence[Array], y: Array, dy: Array) -> Array:
            scales = scale(xs[0])
            return dy * scales**-self.beta - 2 * self.alpha * self.beta * xs[0] * mean(dy * y / scales)

        return ops.Formula(lambda x: x * scale(x) ** -self.beta, gradient)

    def local_mean(self, x: Array) -> Array:
        axes = (self.channel_axis,) if self.across else (2, 3) if self.channel_axis == 1 else (1, 2)
        for axis in axes:  # A square's sum is that of its rows' sums.
            source, x = x.swapaxes(0, axis), x.copy()
            total = x.swapaxes(0, axis)
            for distance in range(1, min(self.size // 2, len(total) - 1) + 1):
                total[distance:] += source[:-distance]
                total[:-distance] += source[distance:]
        return x / self.size ** len(axes)

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self.with_channels_last()

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if self.across:
            return ops.LRN(self.size, self.alpha, self.beta, self.k)
        window = ops.Window((self.size,) * 2, (1, 1), (self.size // 2,) * 2, (1, 1))
        return ops.WindowFormula(self.formula, window) if 0 < abs(self.beta) <= ops.Formula.HIGHEST_POWER else None

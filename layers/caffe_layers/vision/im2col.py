import math
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape
from caffe_core.blob import canonical_axis
from caffe_layers import Case, Layer, register
from caffe_layers.vision.geometry import convolution_window, convolved
from caffe_layers.vision.patches import Patches
from caffe_prototxt.errors import require, shape_text


@register
class Im2col(Layer):
    """Unfolds each window into the channels of one output position."""

    param_field = "convolution_param"
    cases = (
        Case("kernel_size: 3 stride: 2 pad: 1", [(2, 3, 6, 5)]),
        Case("kernel_size: 2 dilation: 2", [(2, 2, 4, 3, 4)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.axis = canonical_axis(self.spec.convolution_param.axis, bottom[0])
        self.window = convolution_window(self.spec.convolution_param, len(bottom[0]) - self.axis - 1)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, axes = bottom[0], self.axis + 1 + len(self.window.kernel)
        require(len(shape) == axes, f"the bottom must have {axes} axes, and is {shape_text(shape)}")
        channels = shape[self.axis] * math.prod(self.window.kernel)
        return [(*shape[: self.axis], channels, *convolved(shape[self.axis + 1 :], self.window))]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, patches = self.data(bottom[0]), self.patches(bottom[0], top[0])
        windows = patches.windows(patches.pad(x.reshape(-1, *x.shape[self.axis :])))
        self.as_windows(self.mutable_data(top[0]), bottom[0])[...] = windows

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        columns = self.as_windows(self.diff(top[0]), bottom[0])
        self.set_diff(bottom[0], self.patches(bottom[0], top[0]).spread(columns))

    def patches(self, bottom: Blob, top: Blob) -> Patches:
        return Patches(self.xp, self.window, bottom.shape[self.axis + 1 :], top.shape[self.axis + 1 :])

    def as_windows(self, columns: Array, bottom: Blob) -> Array:
        """The top's array with the axes of `Patches.windows`."""
        kernel = self.window.kernel
        unfolded = columns.reshape(-1, bottom.shape[self.axis], *kernel, *columns.shape[self.axis + 1 :])
        return self.xp.moveaxis(unfolded, (0, 1), (len(kernel), len(kernel) + 1))

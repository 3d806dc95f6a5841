import math
from collections.abc import Sequence

from caffe_core import Shape
from caffe_layers import Case, register
from caffe_layers.vision.convolution import Convolution
from caffe_layers.vision.geometry import require_output


@register
class Deconvolution(Convolution):
    """Convolution's adjoint: each input value spreads over a window of the output."""

    transposed = True
    cases = (
        Case("num_output: 20 kernel_size: 4 stride: 2 pad: 1", [(2, 18, 4, 5)]),
        Case("num_output: 3 kernel_size: 3 stride: 2 pad: 1 dilation: 2", [(2, 8, 4, 5)]),
        Case("num_output: 6 kernel_size: 4 stride: 2 group: 6 bias_term: false", [(2, 6, 4, 3)]),
        Case("num_output: 4 kernel_size: 2 stride: 3 group: 2", [(2, 4, 3, 2, 3)]),
    )

    def filters(self) -> Shape:
        return self.inputs, self.outputs // self.groups

    def output_size(self, inputs: Shape) -> Shape:
        axes = zip(inputs, self.window.stride, self.window.span, self.window.pad, strict=True)
        outputs = tuple(stride * (size - 1) + span - 2 * pad for size, stride, span, pad in axes)
        return require_output(outputs, inputs, self.window)

    def macs(self, bottom: Sequence[Shape]) -> int:
        return sum(map(math.prod, bottom)) // self.inputs * self.blobs[0].count

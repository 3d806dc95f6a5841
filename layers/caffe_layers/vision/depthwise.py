"""The two forks' spellings of a convolution with a group for each channel."""

from caffe_layers import Case, register
from caffe_layers.vision.convolution import Convolution
from caffe_prototxt.errors import require


@register
class DepthwiseConvolution(Convolution):
    """Convolution under another name: `num_output` and `group` are given as usual."""

    cases = (Case("num_output: 20 kernel_size: 3 pad: 1 group: 20", [(2, 20, 6, 5)]),)


@register
class ConvolutionDepthwise(Convolution):
    """Convolution with one filter for each channel, with or without `num_output` and `group`."""

    cases = (Case("kernel_size: 3 stride: 2", [(2, 20, 7, 6)]),)

    def outputs_and_groups(self) -> tuple[int, int]:
        outputs = self.spec.convolution_param.num_output
        require(outputs in (0, self.inputs), f"num_output is {outputs}, but it keeps its {self.inputs} channels")
        return self.inputs, self.inputs

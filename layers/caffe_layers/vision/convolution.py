"""Convolution: y = weights ⋆ x + bias, over every axis after `axis`."""

import math
from collections.abc import Sequence
from typing import ClassVar

from caffe_core import Array, Blob, Shape, ops
from caffe_core.blob import MAX_COUNT, canonical_axis
from caffe_layers import MANY, Case, Layer, register, require_same_shapes
from caffe_layers.vision.filter_bank import FilterBank
from caffe_layers.vision.geometry import convolution_window, convolved
from caffe_layers.vision.patches import Patches
from caffe_prototxt.errors import require, shape_text


@register
class Convolution(Layer):
    """Correlates each bottom with one bank of filters, in any number of dimensions."""

    bottoms = tops = (1, MANY)
    param_field = "convolution_param"
    transposed = False  # In Deconvolution, the filters map the top to the bottom.
    cases: ClassVar[Sequence[Case]] = (
        Case("num_output: 20 kernel_size: 3 pad: 1", [(2, 18, 9, 7)]),
        Case("num_output: 70 kernel_size: 1 stride: 2 bias_term: false", [(3, 33, 6, 7)]),
        Case("num_output: 8 kernel_size: 7 stride: 2 pad: 3", [(2, 3, 15, 12)]),
        Case("num_output: 6 kernel_h: 3 kernel_w: 2 dilation: 2 group: 2 pad_w: 1", [(2, 4, 8, 7)]),
        Case("num_output: 20 kernel_size: 3 stride: 2 pad: 1 group: 20", [(2, 20, 8, 7)]),
        Case("num_output: 4 kernel_size: 2 stride: 2", [(2, 3, 4, 5, 4)]),
        Case("num_output: 4 kernel_size: 3 axis: 2", [(2, 2, 3, 6), (2, 2, 3, 6)], tops=2),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.convolution_param
        require(len(self.spec.top) == len(bottom), "it needs one top for each bottom")
        self.axis = canonical_axis(param.axis, bottom[0])
        self.window = convolution_window(param, len(bottom[0]) - self.axis - 1)
        self.inputs = bottom[0][self.axis]
        self.outputs, self.groups = self.outputs_and_groups()
        require(self.outputs > 0, "num_output must be given and be at least 1")
        fits = self.groups > 0 and self.inputs % self.groups == self.outputs % self.groups == 0
        channels = f"the {self.inputs} input and the {self.outputs} output channels"
        require(fits, f"group {self.groups} must divide both {channels}")
        self.add_param(self.filters() + self.window.kernel, param.weight_filler)
        if param.bias_term:
            self.add_param((self.outputs,), param.bias_filler)

    def outputs_and_groups(self) -> tuple[int, int]:
        return self.spec.convolution_param.num_output, self.spec.convolution_param.group

    def filters(self) -> Shape:
        return self.outputs, self.inputs // self.groups

    def output_size(self, inputs: Shape) -> Shape:
        return convolved(inputs, self.window)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_same_shapes(bottom)
        shape, axes = bottom[0], self.axis + 1 + len(self.window.kernel)
        mismatch = f"the weights are for {axes} axes and {self.inputs} channels, but the bottom is {shape_text(shape)}"
        require(len(shape) == axes and shape[self.axis] == self.inputs, mismatch)
        return [(*shape[: self.axis], self.outputs, *self.output_size(shape[self.axis + 1 :]))] * len(bottom)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for source, target in zip(bottom, top, strict=True):
            x, y = self.images(self.data(source)), self.images(self.mutable_data(target))
            bank = self.bank(source, target)
            (bank.backward_data if self.transposed else bank.forward)(x, y)
            if len(self.blobs) > 1:
                y += self.data(self.blobs[1]).reshape(-1, *[1] * (y.ndim - 2))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        for source, target, propagate in zip(bottom, top, propagate_down, strict=True):
            bank, dy = self.bank(source, target), self.images(self.diff(target))
            if self.learns(0):
                x = self.images(self.data(source))
                inputs, outputs = (dy, x) if self.transposed else (x, dy)
                bank.backward_filter(inputs, outputs, self.mutable_diff(self.blobs[0]))
            if self.learns(1):
                self.add_diff(self.blobs[1], dy.reshape(len(dy), self.outputs, -1).sum(axis=2).sum(axis=0))
            if propagate:
                (bank.forward if self.transposed else bank.backward_data)(dy, self.images(self.mutable_diff(source)))

    def bank(self, bottom: Blob, top: Blob) -> FilterBank:
        inputs, outputs = (top, bottom) if self.transposed else (bottom, top)
        patches = Patches(self.xp, self.window, inputs.shape[self.axis + 1 :], outputs.shape[self.axis + 1 :])
        return FilterBank(patches, self.data(self.blobs[0]), self.groups)

    def images(self, array: Array) -> Array:
        return array.reshape(-1, *array.shape[self.axis :])

    def suits_kernels(self, bottom: Sequence[Shape]) -> bool:
        if len(bottom) > 1 or self.axis != 1 or len(bottom[0]) not in (4, 5):
            return False
        # A 3-D convolution runs as a 2-D one on a copy of each depth slice for each tap, and that must fit a blob.
        shapes, taps = (bottom[0], *self.reshape(bottom)), self.window.kernel[0]
        slices = max(shape[2] for shape in shapes) * taps
        return len(bottom[0]) == 4 or all(math.prod(shape) // shape[2] * slices <= MAX_COUNT for shape in shapes)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if not self.suits_kernels(bottom):
            return None
        size = bottom[0][2:]
        if not self.transposed and self.window.end_pad(size, self.output_size(size)) != self.window.pad:
            return None  # The last window reaches beyond the padding.
        return ops.Conv(self.window, self.groups, self.param(0), self.optional_param(1), transposed=self.transposed)

    def macs(self, bottom: Sequence[Shape]) -> int:
        return sum(map(math.prod, self.reshape(bottom))) // self.outputs * self.blobs[0].count

import math
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, caffe_gemm, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, Layer, register
from caffe_prototxt.errors import require, shape_text


@register
class InnerProduct(Layer):
    """x·weightsᵀ + bias, with x flattened from `axis` on."""

    cases = (
        Case("num_output: 7"),
        Case("num_output: 70", [(1, 130)]),
        Case("num_output: 21 bias_term: false", [(19, 70)]),
        Case("num_output: 6 axis: 2"),
        Case("num_output: 4 axis: 2 transpose: true"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.inner_product_param
        self.axis, self.transposed = canonical_axis(param.axis, bottom[0]), param.transpose
        self.inputs, self.outputs = math.prod(bottom[0][self.axis :]), param.num_output
        require(self.outputs > 0, "num_output must be given and be at least 1")
        shape = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        self.add_param(shape, param.weight_filler)
        if param.bias_term:
            self.add_param((self.outputs,), param.bias_filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = math.prod(bottom[0][self.axis :]) == self.inputs
        require(fits, f"the weights are for {self.inputs} inputs, but the bottom is {shape_text(bottom[0])}")
        return [(*bottom[0][: self.axis], self.outputs)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        x, y = self.rows(self.data(bottom[0])), self.rows(self.mutable_data(top[0]))
        caffe_gemm(False, not self.transposed, 1, x, self.data(self.blobs[0]), 0, y)
        if len(self.blobs) > 1:
            y += self.data(self.blobs[1])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, dy = self.rows(self.data(bottom[0])), self.rows(self.diff(top[0]))
        if self.learns(0):
            left, right = (x, dy) if self.transposed else (dy, x)
            caffe_gemm(True, False, 1, left, right, 1, self.mutable_diff(self.blobs[0]))
        if self.learns(1):
            self.add_diff(self.blobs[1], dy.sum(axis=0))
        if propagate_down[0]:
            dx = self.rows(self.mutable_diff(bottom[0]))
            caffe_gemm(False, self.transposed, 1, dy, self.data(self.blobs[0]), 0, dx)

    def rows(self, array: Array) -> Array:
        return array.reshape(math.prod(array.shape[: self.axis]), -1)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if self.transposed or self.axis == 0:
            return None
        gemm = ops.Gemm(self.param(0), self.optional_param(1))
        return gemm if self.axis == 1 else ops.MatMul(gemm)

    def macs(self, bottom: Sequence[Shape]) -> int:
        return math.prod(bottom[0]) * self.outputs

"""The base of Scale and Bias, whose operand lines up with the bottom from `axis` on."""

import math
from collections.abc import Sequence

from caffe_core import Array, Blob, Shape
from caffe_core.blob import canonical_axis
from caffe_layers import Layer
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import BiasParameter, FillerParameter, ScaleParameter


class Broadcast(Layer):
    """The operand is the second bottom if there is one, and the first parameter otherwise."""

    bottoms = (1, 2)

    def add_operand(
        self, bottom: Sequence[Shape], param: ScaleParameter | BiasParameter, filler: FillerParameter
    ) -> None:
        self.axis = param.axis
        if len(bottom) == 1:
            after = bottom[0][canonical_axis(param.axis, bottom[0]) :]
            fits = -1 <= param.num_axes <= len(after)
            require(fits, f"num_axes {param.num_axes} does not fit {shape_text(bottom[0])} from axis {param.axis} on")
            self.add_param(after if param.num_axes == -1 else after[: param.num_axes], filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        for operand in (*bottom[1:], *(blob.shape for blob in self.blobs)):
            self.outer_length_inner(bottom[0], operand)
        return [bottom[0]]

    def outer_length_inner(self, shape: Shape, operand: Shape) -> tuple[int, int, int]:
        """The counts before, along and after the operand's axes."""
        start = canonical_axis(self.axis, shape) if operand else 0
        end = start + len(operand)
        mismatch = f"the operand, {shape_text(operand)}, does not match {shape_text(shape)} from axis {self.axis} on"
        require(shape[start:end] == operand, mismatch)
        return math.prod(shape[:start]), math.prod(operand), math.prod(shape[end:])

    def operand(self, bottom: Sequence[Blob]) -> Blob:
        return bottom[1] if len(bottom) > 1 else self.blobs[0]

    def aligned(self, array: Array, operand: Blob) -> Array:
        return array.reshape(self.outer_length_inner(array.shape, operand.shape))

    def column(self, operand: Blob) -> Array:
        return self.data(operand).reshape(-1, 1)

    def operand_needs_gradient(self, propagate_down: Sequence[bool]) -> bool:
        return propagate_down[1] if len(propagate_down) > 1 else self.learns(0)

    def reduce_into_operand_diff(self, bottom: Sequence[Blob], terms: Array) -> None:
        write = self.set_diff if len(bottom) > 1 else self.add_diff
        write(self.operand(bottom), terms.sum(axis=2).sum(axis=0))

    def is_per_channel(self, bottom: Sequence[Shape]) -> bool:
        return len(bottom) == 1 and self.blobs[0].num_axes == 1 and canonical_axis(self.axis, bottom[0]) == 1

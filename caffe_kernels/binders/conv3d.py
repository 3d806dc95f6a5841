"""Convolution over three spatial axes, done by a two-axis convolver.

For each output slice along the depth, the input slices that it reads are stacked as the channels of one image.
"""

import dataclasses

import numpy as np

from caffe_core import Array
from caffe_core.ops import Conv, SparseMatrix, Window
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Convolver, Launch, PackedLaunches
from caffe_kernels.binders.movement import separate_epilogue
from caffe_kernels.binders.resample import resample
from caffe_kernels.jobs import Epilogue


class Convolver3d:
    """Channel c·taps + t of the stack is input channel c at depth tap t, which is the order of Caffe's filters."""

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.x, self.y, self.name = context, x, y, ""
        self.taps, stride, pad, dilation = (sizes[0] for sizes in op.window)
        self.needs_no_stack = (self.taps, stride, pad) == (1, 1, 0)
        self.stack_shape = (len(y) * y.shape[1], *x.shape[2:4], x.shape[4] * self.taps)
        read = np.add.outer(np.arange(y.shape[1]) * stride - pad, np.arange(self.taps) * dilation).ravel()
        inside = np.flatnonzero((read >= 0) & (read < x.shape[1]))
        self.slices_read = SparseMatrix(read[inside], inside, np.ones(len(inside)))
        window, blob = Window(*(sizes[1:] for sizes in op.window)), op.weights.blob
        self.filter_shape = (blob.shape[0], blob.shape[1] * self.taps, *window.kernel)
        self.op = dataclasses.replace(
            op, window=window, weights=op.weights._replace(blob=blob.alias(self.filter_shape))
        )

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        stacking, stack = self._stacked()
        planar = self._planar(stack, self.y)
        packing, convolution = planar.forward(_for_slices(epilogue))
        self.name = planar.name
        return PackedLaunches(packing, stacking + convolution)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        stack, unstacking = _slices(dx), list[Launch]()
        if not self.needs_no_stack:
            stack = self.context.memory.scratch(*self.stack_shape, dtype=dx.dtype)
            unstacking, epilogue = self._unstack(stack, dx, epilogue), Epilogue()
        planar = self._planar(stack, dy)
        packing, convolution = planar.data_gradient(_slices(dy), stack, _for_slices(epilogue), persistent)
        self.name = self.name or planar.name
        return PackedLaunches(packing, convolution + unstacking)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        stacking, stack = self._stacked()  # Made anew, since it is several times as large as x.
        return stacking + self._planar(stack, dy).weight_gradient(_slices(dy), gradient.reshape(self.filter_shape))

    def _planar(self, stack: Array, y: Array) -> Convolver:
        return self.context.backend.convolver(self.context, self.op, stack, _slices(y))

    def _stacked(self) -> tuple[list[Launch], Array]:
        if self.needs_no_stack:
            return [], _slices(self.x)
        by_tap, stack = (self.context.memory.scratch(*self.stack_shape, dtype=self.x.dtype) for _ in range(2))
        interleave = jobs.Transpose(len(stack), self.taps, self.x[0, 0].size, by_tap, stack)
        return [self._move_slices(self.x, by_tap, self.slices_read), self.context.backend.launch(interleave)], stack

    def _unstack(self, stack: Array, dx: Array, epilogue: Epilogue) -> list[Launch]:
        total, after = separate_epilogue(self.context, dx, epilogue)
        by_tap = self.context.memory.scratch(*self.stack_shape)
        deinterleave = jobs.Transpose(len(stack), self.x[0, 0].size, self.taps, stack, by_tap)
        return [
            self.context.backend.launch(deinterleave),
            self._move_slices(by_tap, total, self.slices_read.transposed()),
            *after,
        ]

    def _move_slices(self, source: Array, target: Array, matrix: SparseMatrix) -> Launch:
        """Copy or add whole slices. A row of pixels counts as one, so that few channels still fill the vectors."""
        images, _, height, width, channels = self.x.shape
        source, target = (array.reshape(images, -1, height, width * channels) for array in (source, target))
        return resample(self.context, source, target, matrix, SparseMatrix.copying(np.arange(height)))


def _slices(array: Array) -> Array:
    return None if array is None else array.reshape(-1, *array.shape[2:])


def _for_slices(epilogue: Epilogue) -> Epilogue:
    return epilogue._replace(addend=_slices(epilogue.addend), mask=_slices(epilogue.mask))

"""Convolution through cuDNN. Its operands are first made dense float32, and its filters channels-last."""

import functools
import math
from collections.abc import Callable

from caffe_core import Array, caffe_mul
from caffe_core.ops import Conv
from caffe_core.precision import BFLOAT16
from caffe_core.synced_memory import address
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Launch, PackedLaunches
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import as_rows
from caffe_kernels.cuda.cudnn.api import Kind
from caffe_kernels.cuda.cudnn.engines import Problem
from caffe_kernels.cuda.cudnn.tuning import Candidate, fastest_engine
from caffe_kernels.cuda.runtime.kernel import launch
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import pixel_step


class CudnnConvolver:
    name = "cudnn"

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.memory, self.x, self.y = context, context.memory, x, y
        self.weights = context.data(op.weights)
        self.outputs, self.depth, self.taps = y.shape[3], x.shape[3] // op.groups, math.prod(op.window.kernel)
        self.reorders = self.depth > 1 and self.taps > 1
        filters = (self.outputs, *op.window.kernel, self.depth)
        tf32 = context.precision != "fp32"
        self.problem = Problem(context.device.gpu or 0, Kind.FORWARD, x.shape, filters, y.shape, op.window, tf32)

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        packing, packed = self.pack(self.memory.keep, epilogue.scale)
        rest = epilogue._replace(scale=ABSENT)
        y, finishing = movement.separate_epilogue(self.context, self.y, rest)
        copying, x = self.dense(self.x)
        arrays = {"x": x, "w": packed, "y": y}
        candidates = [Candidate(self.problem, arrays, finishing)]
        fusable = rest.slopes is None and rest.mask is None and rest.ceiling == math.inf and not rest.adds_last
        if finishing and _is_dense(self.y) and fusable and rest.slope in (0, 1):
            extras = {letter: array for letter, array in (("z", rest.addend), ("b", rest.shift)) if array is not None}
            fused = self.problem._replace(addend="z" in extras, bias="b" in extras, relu=rest.slope == 0)
            candidates.append(Candidate(fused, arrays | extras | {"y": self.y}))
        return PackedLaunches(packing, copying + fastest_engine(candidates, self.memory))

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        packing, packed = self.pack(self.memory.keep if persistent else self.memory.scratch, ABSENT)
        dx, finishing = movement.separate_epilogue(self.context, dx, epilogue)
        copying, dy = self.dense(dy)
        candidate = Candidate(self.problem._replace(kind=Kind.BACKWARD_DATA), {"x": dx, "w": packed, "y": dy})
        return PackedLaunches(packing, copying + fastest_engine([candidate], self.memory) + finishing)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        dw = self.memory.scratch(*self.problem.w)
        (copying_x, x), (copying_dy, dy) = self.dense(self.x), self.dense(dy)
        candidate = Candidate(self.problem._replace(kind=Kind.BACKWARD_FILTER), {"x": x, "w": dw, "y": dy})
        launches = copying_x + copying_dy + fastest_engine([candidate], self.memory)
        if self.reorders:
            dw, packed = self.memory.scratch(*gradient.shape), dw
            launches.append(launch(jobs.Transpose(self.outputs, self.taps, self.depth, packed, dw)))
        return launches + movement.add(self.context.backend, [gradient, dw], gradient)

    def dense(self, array: Array) -> tuple[list[Launch], Array]:
        if _is_dense(array):
            return [], array
        copy = self.memory.scratch(*array.shape)
        return [launch(jobs.Copy(*as_rows(array), array, pixel_step(array), copy, array.shape[3]))], copy

    def pack(self, allocate: Callable[..., Array], scale: Array) -> tuple[list[Launch], Array]:
        """The filters as cuDNN reads them, each times its `scale` if there is one."""
        packing: list[Launch] = []
        filters = self.weights.reshape(self.outputs, -1)
        packed = allocate(*filters.shape) if self.reorders or scale is not None else filters
        if self.reorders:
            packing.append(launch(jobs.Transpose(self.outputs, self.depth, self.taps, filters, packed)))
        if scale is not None:
            packing.append(functools.partial(caffe_mul, packed if self.reorders else filters, scale[:, None], packed))
        return packing, packed


def _is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and array.dtype != BFLOAT16 and address(array) % 16 == 0

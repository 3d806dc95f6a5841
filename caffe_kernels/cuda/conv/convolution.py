"""Choosing what runs a convolution: our depthwise or tensor-core kernels, or cuDNN."""

import dataclasses
from collections.abc import Callable

from caffe_core import Array, Shape
from caffe_core.ops import Conv
from caffe_kernels.backend import Context, Convolver, Launch, Memory, PackedLaunches
from caffe_kernels.cuda.conv.depthwise import DepthwiseConvolver
from caffe_kernels.cuda.conv.tensor_cores import TensorCoreConvolver
from caffe_kernels.cuda.cudnn.convolver import CudnnConvolver
from caffe_kernels.cuda.runtime.autotune import epilogue_key, fastest, gradient_target
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.jobs import Epilogue

_LARGE_MACS = 4e9
_STRONG_TENSOR_CORES = (80, 90, 100, 103)  # capabilities whose 16-bit MMAs are at least 15 times as fast as fp32


def fuses(op: Conv, x: Shape, y: Shape) -> bool:
    if op.transposed or len(op.window.kernel) != 2:
        return False
    if op.has_prologue:
        return DepthwiseConvolver.accepts(op)
    is_strong = current_gpu_properties().capability in _STRONG_TENSOR_CORES
    return is_strong and op.groups == 1 and TensorCoreConvolver.accepts(op, x, y)


def convolver(context: Context, op: Conv, x: Array, y: Array) -> Convolver:
    if op.pools:
        return TensorCoreConvolver(context, op, x, y)
    if DepthwiseConvolver.accepts(op):
        return DepthwiseConvolver(context, op, x, y)
    if not TensorCoreConvolver.accepts(op, x.shape, y.shape):
        return CudnnConvolver(context, op, x, y)
    # Tuning cuDNN takes long, so it is tried only where it may beat our kernels.
    thin = (op.groups > 1 and y.shape[3] < 16 * op.groups) or (op.transposed and x.shape[3] <= 4)
    pixels = y.size // y.shape[3]
    large = context.precision == "tf32" and pixels > len(y) and pixels * op.weights.blob.count > _LARGE_MACS
    cudnn_may_win = thin or large or current_gpu_properties().capability not in _STRONG_TENSOR_CORES
    tunes = cudnn_may_win and context.precision in ("fp32", "tf32")
    return AutotunedConvolver(context, op, x, y) if tunes else TensorCoreConvolver(context, op, x, y)


class AutotunedConvolver:
    """Takes the faster of cuDNN and our tensor-core kernels, separately for forward and for each gradient."""

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.op, self.x, self.y = context, op, x, y
        self.winners: dict[type[Convolver], Convolver] = {}
        self.name = ""

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        return self._autotune(("forward", epilogue_key(epilogue)), lambda each, _: each.forward(epilogue))

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        key = "data", epilogue_key(epilogue)
        return self._autotune(key, lambda each, _: each.data_gradient(dy, dx, epilogue, persistent))

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        def bind(each: Convolver, memory: Memory) -> PackedLaunches:
            return PackedLaunches([], each.weight_gradient(dy, gradient_target(gradient, memory)))

        return self._autotune("weights", bind).computing

    def _autotune(self, direction: object, bind: Callable[[Convolver, Memory], PackedLaunches]) -> PackedLaunches:
        context, op = self.context, self.op

        def candidate(kind: type[CudnnConvolver | TensorCoreConvolver], memory: Memory) -> PackedLaunches:
            each: Convolver = kind(dataclasses.replace(context, memory=memory), op, self.x, self.y)
            if memory is context.memory:  # This is the winner being bound, and no longer a trial.
                each = self.winners.setdefault(kind, each)
                self.name = self.name or each.name
            return bind(each, memory)

        key = direction, context.precision, self.x.shape, self.y.shape, self.y.strides, op.window, op.groups
        return fastest(key, candidate, (CudnnConvolver, TensorCoreConvolver), context.memory, context.repacks)

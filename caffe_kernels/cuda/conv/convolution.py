"""Choosing who runs a convolution: our depthwise or tensor-core kernels, or cuDNN."""

import dataclasses
import functools
from collections.abc import Callable

from caffe_core import Array, Shape
from caffe_core.ops import Conv
from caffe_kernels.backend import Context, Convolver, Launch, Memory, PackedLaunches
from caffe_kernels.cuda.conv.depthwise import DepthwiseConvolver
from caffe_kernels.cuda.conv.tensor_cores import TensorCoreConvolver
from caffe_kernels.cuda.cudnn.convolver import CudnnConvolver
from caffe_kernels.cuda.runtime.autotune import outline, quickest, spared
from caffe_kernels.cuda.runtime.driver import current_gpu_properties
from caffe_kernels.jobs import Epilogue

_LARGE_MACS = 4e9
_STRONG_TENSOR_CORES = (80, 90, 100, 103)  # Their 16-bit products are at least 15 times as fast as float32 ones.


def fuses(op: Conv, x: Shape, y: Shape) -> bool:
    if op.transposed or len(op.window.kernel) != 2:
        return False
    if op.has_prologue:
        return DepthwiseConvolver.accepts(op)
    is_ours = current_gpu_properties().capability in _STRONG_TENSOR_CORES and TensorCoreConvolver.accepts(op, x, y)
    return is_ours and op.groups == 1


def convolver(context: Context, op: Conv, x: Array, y: Array) -> Convolver:
    if op.pools:
        return TensorCoreConvolver(context, op, x, y)
    if DepthwiseConvolver.accepts(op):
        return DepthwiseConvolver(context, op, x, y)
    if not TensorCoreConvolver.accepts(op, x.shape, y.shape):
        return CudnnConvolver(context, op, x, y)
    # Tuning cuDNN takes long, so it is asked only where it stands a chance.
    thin = (op.groups > 1 and y.shape[3] < 16 * op.groups) or (op.transposed and x.shape[3] <= 4)
    pixels = y.size // y.shape[3]
    large = context.precision == "tf32" and pixels > len(y) and pixels * op.weights.blob.count > _LARGE_MACS
    has_chance = thin or large or current_gpu_properties().capability not in _STRONG_TENSOR_CORES
    return (AutotunedConvolver if has_chance and context.precision in ("fp32", "tf32") else TensorCoreConvolver)(
        context, op, x, y
    )


class AutotunedConvolver:
    """For each of the three products, whichever of cuDNN and our tensor-core kernels is faster."""

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.op, self.x, self.y = context, op, x, y
        self.winners: dict[type[Convolver], Convolver] = {}
        self.name = ""

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        return self._decide(("forward", outline(epilogue)), lambda rival, _: rival.forward(epilogue))

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        return self._decide(
            ("data", outline(epilogue)), lambda rival, _: rival.data_gradient(dy, dx, epilogue, persistent)
        )

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return self._decide(
            "filters", lambda rival, memory: PackedLaunches([], rival.weight_gradient(dy, spared(gradient, memory)))
        ).computing

    def _decide(self, product: object, bind: Callable[[Convolver, Memory], PackedLaunches]) -> PackedLaunches:
        context, op = self.context, self.op

        def way(kind: type[CudnnConvolver | TensorCoreConvolver], memory: Memory) -> PackedLaunches:
            rival: Convolver = kind(dataclasses.replace(context, memory=memory), op, self.x, self.y)
            if memory is context.memory:
                rival = self.winners.setdefault(kind, rival)
                self.name = self.name or rival.name
            return bind(rival, memory)

        ways = [functools.partial(way, kind) for kind in (CudnnConvolver, TensorCoreConvolver)]
        key = product, context.precision, self.x.shape, self.y.shape, self.y.strides, op.window, op.groups
        return quickest(key, ways, context.memory, context.repacks)

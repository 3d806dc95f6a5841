"""The linear ops that can start a Fusion: Convolution, Deconvolution and InnerProduct, each as a Convolver."""

from caffe_core import Array
from caffe_core.ops import Conv, Gemm, Window
from caffe_kernels.backend import Context, Convolver, Launch, PackedLaunches
from caffe_kernels.binders.conv3d import Convolver3d
from caffe_kernels.binders.movement import separate_epilogue
from caffe_kernels.jobs import Epilogue

_SMALL_BATCH = 128
_ONE_PIXEL = Window((1, 1), (1, 1), (0, 0), (1, 1))


def bind_linear(context: Context, op: Conv | Gemm, x: Array, y: Array) -> Convolver:
    if isinstance(op, Gemm):
        # A small batch only waits for the weights to be read. Below fp32, a 1×1 convolution packs them in 16 bits.
        if context.precision == "fp32" or context.repacks or context.backward or len(x) > _SMALL_BATCH:
            return InnerProduct(context, op, x, y)
        op, x, y = Conv(_ONE_PIXEL, 1, op.weights, op.bias), x.reshape(len(x), 1, 1, -1), y.reshape(len(x), 1, 1, -1)
    return Deconvolver(context, op, x, y) if op.transposed else _bind_convolution(context, op, x, y)


def _bind_convolution(context: Context, op: Conv, x: Array, y: Array) -> Convolver:
    return (Convolver3d if x.ndim == 5 else context.backend.convolver)(context, op, x, y)


class InnerProduct:
    """A matrix product on the weights as Caffe stores them, so nothing is packed."""

    name = "gemm"

    def __init__(self, context: Context, op: Gemm, x: Array, y: Array) -> None:
        self.context, self.x, self.y = context, x.reshape(len(x), -1), y
        self.weights, self.gemm = context.data(op.weights), context.backend.gemm

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        y, after = separate_epilogue(self.context, self.y, epilogue)
        return PackedLaunches([], self.gemm(self.context, False, True, self.x, self.weights, y, False) + after)

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        dx, after = separate_epilogue(self.context, dx.reshape(len(dx), -1), epilogue)
        return PackedLaunches([], self.gemm(self.context, False, False, dy, self.weights, dx, False) + after)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return self.gemm(self.context, True, False, dy, self.x, gradient, True)


class Deconvolver:
    """Deconvolution's forward pass is the data gradient of a convolution from y to x, and the other way round."""

    def __init__(self, context: Context, op: Conv, x: Array, y: Array) -> None:
        self.context, self.op, self.x, self.y = context, op, x, y
        self.name = ""

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        convolution = self._convolver(self.y, self.x)
        bound = convolution.data_gradient(self.x, self.y, epilogue, persistent=True)
        self.name = convolution.name
        return bound

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        return self._convolver(dy, dx).forward(epilogue)

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        return self._convolver(dy, self.x).weight_gradient(self.x, gradient)

    def _convolver(self, x: Array, y: Array) -> Convolver:
        return _bind_convolution(self.context, self.op, x, y)

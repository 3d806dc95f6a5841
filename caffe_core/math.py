"""Caffe's math helpers. Each takes NumPy or CuPy arrays, and writes to its last array argument.

NumPy's functions hand CuPy arrays to CuPy, so one body serves both devices.
"""

import numpy as np

from caffe_core import cublas
from caffe_core.device import Array, device_of
from caffe_core.synced_memory import address, caffe_gpu_memcpy
from caffe_core.threads import copy_on_host
from caffe_prototxt.errors import CaffeError, require, shape_text


def caffe_copy(source: Array, target: Array) -> None:
    """Copy values into an array of as many, with the host or a GPU on either side.

    Copying an array onto itself does nothing.
    """
    require(source.size == target.size, f"cannot copy {source.size} values into {target.size}")
    sender, receiver = device_of(source), device_of(target)
    if not sender.is_gpu and not receiver.is_gpu:
        copy_on_host(source.reshape(target.shape), target)
        return
    with sender.active():
        source = sender.xp.asarray(source).reshape(target.shape)
        if sender != receiver:
            caffe_gpu_memcpy(sender.xp.ascontiguousarray(source, target.dtype), target)
        elif (address(source), source.strides) != (address(target), target.strides):
            sender.xp.copyto(target, source)


def caffe_set(alpha: float, y: Array) -> None:
    """y = alpha"""
    y.fill(alpha)


caffe_gpu_set = caffe_set


def caffe_gemm(
    trans_a: bool, trans_b: bool, alpha: float, a: Array, b: Array, beta: float, c: Array, *, precision: str = "fp32"
) -> None:
    """c = alpha·op(a)·op(b) + beta·c, where op transposes if asked. With beta 0, c is not read.

    Each operand is a matrix or a stack of them. A coarser `precision` lets a GPU round the operands.
    """
    left, right = a.swapaxes(-1, -2) if trans_a else a, b.swapaxes(-1, -2) if trans_b else b
    stack = max(a.shape[:-2], b.shape[:-2])
    if left.shape[-1] != right.shape[-2] or c.shape != (*stack, left.shape[-2], right.shape[-1]):
        operands = f"{shape_text(left.shape)} by {shape_text(right.shape)} into {shape_text(c.shape)}"
        raise CaffeError(f"cannot multiply {operands}")
    if device_of(c).is_gpu:
        xp = device_of(c).xp
        a, b = (xp.ascontiguousarray(_matrix_if_single(operand), c.dtype) for operand in (a, b))
        packed = xp.ascontiguousarray(c)
        cublas.gemm(trans_a, trans_b, alpha, a, b, beta, packed, precision)
        if address(packed) != address(c):
            caffe_copy(packed, c)
    elif (alpha, beta) == (1, 0):
        np.matmul(left, right, out=c)
    else:
        caffe_axpby(alpha, left @ right, beta, c)


def _matrix_if_single(stack: Array) -> Array:
    return stack[0] if stack.ndim == 3 and len(stack) == 1 else stack


def caffe_gemv(trans_a: bool, alpha: float, a: Array, x: Array, beta: float, y: Array) -> None:
    """y = alpha·op(a)·x + beta·y"""
    caffe_gemm(trans_a, False, alpha, a, x[:, None], beta, y[:, None])


def caffe_axpy(alpha: float, x: Array, y: Array) -> None:
    """y += alpha·x"""
    y += x if alpha == 1 else alpha * x


def caffe_axpby(alpha: float, x: Array, beta: float, y: Array) -> None:
    """y = alpha·x + beta·y. With beta 0, y is not read."""
    if beta == 0:
        caffe_scale(alpha, x, y)
    else:
        np.add(x if alpha == 1 else alpha * x, y if beta == 1 else beta * y, out=y)


def caffe_scal(alpha: float, x: Array) -> None:
    """x *= alpha"""
    x *= alpha


def caffe_scale(alpha: float, x: Array, y: Array) -> None:
    """y = alpha·x"""
    np.multiply(x, alpha, out=y)


def caffe_dot(x: Array, y: Array) -> float:
    return float((x * y).sum())


def caffe_asum(x: Array) -> float:
    return float(abs(x).sum())


def caffe_add_scalar(alpha: float, y: Array) -> None:
    y += alpha


def caffe_add(a: Array, b: Array, y: Array) -> None:
    np.add(a, b, out=y)


def caffe_sub(a: Array, b: Array, y: Array) -> None:
    np.subtract(a, b, out=y)


def caffe_mul(a: Array, b: Array, y: Array) -> None:
    np.multiply(a, b, out=y)


def caffe_div(a: Array, b: Array, y: Array) -> None:
    np.divide(a, b, out=y)


def caffe_abs(a: Array, y: Array) -> None:
    np.absolute(a, out=y)


def caffe_exp(a: Array, y: Array) -> None:
    np.exp(a, out=y)


def caffe_log(a: Array, y: Array) -> None:
    np.log(a, out=y)


def caffe_powx(a: Array, exponent: float, y: Array) -> None:
    np.power(a, exponent, out=y)


def caffe_sign(a: Array, y: Array) -> None:
    np.sign(a, out=y)


def row_dots(a: Array, b: Array) -> Array:
    """The dot product of each row of a with the same row of b. Unlike `caffe_dot`, it stays on the device."""
    return (a * b).sum(axis=-1) if device_of(a).is_gpu else np.vecdot(a, b)

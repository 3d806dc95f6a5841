"""Matrix products, which are cuBLAS's."""

import functools

from caffe_core import Array, caffe_gemm
from caffe_kernels.backend import Context, Launch


def gemm(
    context: Context, trans_a: bool, trans_b: bool, a: Array, b: Array, c: Array, accumulate: bool
) -> list[Launch]:
    return [functools.partial(caffe_gemm, trans_a, trans_b, 1, a, b, float(accumulate), c, precision=context.precision)]

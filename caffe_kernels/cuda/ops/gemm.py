"""Matrix multiplication, which cuBLAS runs."""

import functools

from caffe_core import Array, cublas
from caffe_kernels.backend import Context, Launch
from caffe_kernels.cuda.runtime.dependencies import TrackedLaunch


def gemm(
    context: Context, trans_a: bool, trans_b: bool, a: Array, b: Array, c: Array, accumulate: bool
) -> list[Launch]:
    precision = "tf32" if context.precision == "fp16" else context.precision  # TF32 has fp16's bits, and more range.
    workspace = context.memory.workspace(cublas.workspace_bytes(c))
    run = functools.partial(cublas.gemm, trans_a, trans_b, 1, a, b, float(accumulate), c, precision, workspace)
    return [TrackedLaunch(run, [a, b], [c, workspace])]

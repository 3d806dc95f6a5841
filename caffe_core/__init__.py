"""What everything else runs on: devices, SyncedMemory, Blob, the math helpers, fillers, Timer and ops."""

# ruff: noqa: F401
# mypy: implicit-reexport
from inspect import ismodule as _is_module

from caffe_core.blob import Blob
from caffe_core.device import (
    CPU,
    Array,
    Device,
    Shape,
    current_device,
    get_threads,
    set_device,
    set_mode_cpu,
    set_mode_gpu,
    set_threads,
)
from caffe_core.fillers import fill
from caffe_core.math import (
    caffe_abs,
    caffe_add,
    caffe_add_scalar,
    caffe_asum,
    caffe_axpby,
    caffe_axpy,
    caffe_copy,
    caffe_div,
    caffe_dot,
    caffe_exp,
    caffe_gemm,
    caffe_gemv,
    caffe_gpu_set,
    caffe_log,
    caffe_mul,
    caffe_powx,
    caffe_scal,
    caffe_scale,
    caffe_set,
    caffe_sign,
    caffe_sub,
)
from caffe_core.random import caffe_rng_bernoulli, caffe_rng_gaussian, caffe_rng_uniform, set_random_seed
from caffe_core.synced_memory import Head, SyncedMemory, caffe_gpu_memcpy
from caffe_core.timer import Timer

# Without this, `import *` would also give the submodules, two of which are named `math` and `random`.
__all__ = [name for name, value in list(globals().items()) if not name.startswith("_") and not _is_module(value)]

"""Tuned code. A binder turns an op into jobs, and a back end (`cpu` or `cuda`) turns each job into a launch."""

from caffe_core import Device, ops
from caffe_kernels.backend import Backend


def backend_for(device: Device) -> Backend:
    """Imported on demand, since each back end's libraries are slow to load."""
    if device.is_gpu:
        from caffe_kernels import cuda

        return cuda
    from caffe_kernels import cpu

    return cpu


def host_suppressor() -> ops.Suppressor | None:
    """The CPU's kernel for non-maximum suppression, which detection layers call in either mode."""
    from caffe_kernels.cpu import can_compile
    from caffe_kernels.cpu.ops.suppression import suppress

    return suppress if can_compile() else None

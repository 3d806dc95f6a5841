"""Microbenchmarks that saturate either a device's arithmetic units or its memory."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from caffe_core import Device
from caffe_kernels.backend import Launch
from caffe_prototxt.errors import require


class Probe(NamedTuple):
    run: Launch
    amount: int  # the floating-point operations or the bytes in one run


class Probes(Protocol):
    def arithmetic(self, precision: str) -> Iterator[Probe]:
        """Compute-bound probes, from small to large."""

    def traffic(self, size: int) -> Probe:
        """A probe that moves `size` bytes to or from memory."""

    def eviction_bytes(self) -> int:
        """How much traffic it takes to evict everything else from the caches."""


def probes_for(device: Device) -> Probes:
    if device.is_gpu:
        from caffe_cli.devices.probes import gpu

        return gpu
    from caffe_cli.devices.probes import cpu
    from caffe_kernels.cpu import can_compile

    require(can_compile(), "this measurement needs the CPU's kernels, which this version of Numba cannot compile")
    return cpu

"""Work that strains one part of a device, and nothing else."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from caffe_core import Device
from caffe_kernels.backend import Launch


class Probe(NamedTuple):
    run: Launch
    amount: int  # of operations or bytes


class Probes(Protocol):
    def arithmetic(self, precision: str) -> Iterator[Probe]:
        """From small to large."""

    def traffic(self, size: int) -> Probe:
        """A pass over so many bytes of memory."""

    def eviction_bytes(self) -> int:
        """Enough to push everything else out of the caches."""


def probes_for(device: Device) -> Probes:
    if device.is_gpu:
        from caffe_cli.devices.probes import gpu

        return gpu
    from caffe_cli.devices.probes import cpu

    return cpu

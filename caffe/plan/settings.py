"""What decides a plan, besides the layers and their shapes."""

from dataclasses import dataclass

from caffe_core import Device
from caffe_prototxt.errors import require


@dataclass(frozen=True)
class Settings:
    device: Device
    threads: int
    precision: str = "fp32"
    tuned: bool = True  # Kernels may replace the plain layers.
    fuse: bool = True  # One kernel may replace several layers.
    debug: bool = False  # Wait for the device after every launch.

    def __post_init__(self) -> None:
        if (name := self.precision) not in ("fp32", "fp64"):
            require(self.device.is_gpu, f"{name} needs a GPU; the CPU has fp32 and fp64")
            capability = self.device.xp.cuda.Device(self.device.gpu).compute_capability
            require(int(capability) >= 80, f"{name} needs compute capability 8.0, which GPU {self.device.gpu} lacks")

    @property
    def uses_kernels(self) -> bool:
        """False if the plain layers must run: on request, in fp64, or because Numba cannot compile for the CPU."""
        if not self.tuned or self.precision == "fp64":
            return False
        if self.device.is_gpu:
            return True
        from caffe_kernels.cpu import can_compile  # The back end is slow to import, and a GPU run does without it.

        return can_compile()

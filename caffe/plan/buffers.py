"""A plan's buffers, and the views through which tensors lie in them."""

import math
from dataclasses import dataclass, field

from caffe.plan.steps import Tensor
from caffe_core import Array, Device, Shape, SyncedMemory, caffe_copy
from caffe_core.precision import NumberType, as_floats
from caffe_kernels.binders.base import Layout


@dataclass(eq=False)
class Buffer:
    """Bytes that are needed from turn `start` to turn `end` of the schedule. Either may be infinite."""

    nbytes: int
    start: float
    end: float
    memory: SyncedMemory = field(default_factory=SyncedMemory)  # empty until it is allocated


@dataclass(frozen=True)
class View:
    """A tensor's data or diff in a buffer. It may be only some channels of a wider channels-last array."""

    tensor: Tensor
    buffer: Buffer
    first_channel: int = 0
    all_channels: int = 0  # of the wider array, if there is one

    def array(self, device: Device, layout: Layout | None = None) -> Array:
        """Shaped as it lies in memory. Another layout may be named if both are the same order."""
        shape = (layout or self.tensor.layout).arrange(self.tensor.shape)
        if not self.all_channels:
            return as_array(self.buffer.memory, device, shape, self.tensor.dtype)
        whole = as_array(self.buffer.memory, device, (*shape[:-1], self.all_channels), self.tensor.dtype)
        return whole[..., self.first_channel : self.first_channel + shape[-1]]

    def copy(self, device: Device) -> "View":
        nbytes = self.tensor.nbytes
        copy = View(self.tensor, Buffer(nbytes, -math.inf, math.inf, SyncedMemory(nbytes)))
        caffe_copy(self.array(device), copy.array(device))
        return copy

    def nchw(self, device: Device) -> Array:
        array = as_floats(self.array(device))
        is_reordered = self.tensor.layout is Layout.CHANNELS_LAST and array.ndim > 2
        return device.xp.moveaxis(array, -1, 1) if is_reordered else array


def as_array(memory: SyncedMemory, device: Device, shape: Shape, dtype: NumberType) -> Array:
    return memory.on(device)[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

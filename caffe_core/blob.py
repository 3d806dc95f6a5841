"""An N-dimensional array and its gradient, each on a SyncedMemory."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from caffe_core.device import CPU, Array, Device, Shape, current_device, current_gpu, device_of
from caffe_core.math import caffe_axpy, caffe_copy
from caffe_core.synced_memory import SyncedMemory
from caffe_core.threads import copy_on_host
from caffe_prototxt.arrays import StoredBlob, decode_blob, encode_blob
from caffe_prototxt.errors import CaffeError, require, shape_text
from caffe_prototxt.schema import BlobProto

Part: TypeAlias = Literal["data", "diff"]
PARTS: tuple[Part, Part] = ("data", "diff")

MAX_AXES = 32
MAX_COUNT = 2**31 - 1  # Caffe's own limit
DLPACK_CPU, DLPACK_CUDA = 1, 2  # DLPack's numbers for these kinds of device


def checked_shape(dims: Sequence[int]) -> Shape:
    shape = tuple(map(operator.index, dims))
    if len(shape) > MAX_AXES:
        raise CaffeError(f"a blob has {MAX_AXES} axes at most, not {len(shape)}")
    if min(shape, default=0) < 0:
        raise CaffeError(f"the shape {shape_text(shape)} has a negative size")
    if math.prod(filter(None, shape)) > MAX_COUNT:
        raise CaffeError(f"the shape {shape_text(shape)} is over the limit of {MAX_COUNT:,} elements a blob")
    return shape


def canonical_axis(axis: int, shape: Shape) -> int:
    require(-len(shape) <= axis < len(shape), f"axis {axis} is outside the shape {shape_text(shape)}")
    return axis % len(shape)


class Watcher(Protocol):
    """An observer of a blob, through which its net learns of the user's accesses. `moved` means new memory."""

    def before_access(self, blob: "Blob", part: Part, device: Device, writing: bool) -> None: ...

    def after_reshape(self, blob: "Blob", moved: bool) -> None: ...


class Blob:
    """`data` and `diff` of one shape. Without a shape it is empty: no axes and no elements."""

    def __init__(self, shape: Sequence[int] | None = None, dtype: DTypeLike = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        self.shape: Shape = ()
        self.count = 0
        self.memory: dict[Part, SyncedMemory] = {part: SyncedMemory() for part in PARTS}
        self.watchers: Iterable[Watcher] = ()
        if shape is not None:
            self.reshape(*shape)

    def __repr__(self) -> str:
        return f"Blob({self.shape}, {self.dtype})"

    # Shape

    def reshape(self, *dims: int) -> None:
        """Change the shape. Only growth past the capacity reallocates, and that loses the contents."""
        shape = checked_shape(dims)
        if (shape, math.prod(shape)) == (self.shape, self.count):
            return
        self.shape, self.count = shape, math.prod(shape)
        grown = {part: SyncedMemory(self.nbytes) for part in PARTS if self.nbytes > self.memory[part].size}
        if grown:
            self.memory = self.memory | grown
        self._notify_reshape(moved=bool(grown))

    def reshape_like(self, other: "Blob") -> None:
        self.reshape(*other.extent)

    @property
    def extent(self) -> Shape:
        """The shape of the arrays: `shape`, except that an empty blob's have one axis of no length."""
        return self.shape if self.count or self.shape else (0,)

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def num_axes(self) -> int:
        return len(self.shape)

    @property
    def legacy_shape(self) -> Shape:
        """(num, channels, height, width), padded with ones on the right."""
        require(self.num_axes <= 4, f"the shape {shape_text(self.shape)} has no num, channels, height and width")
        return (*self.shape, 1, 1, 1, 1)[:4]

    num = property(lambda self: self.legacy_shape[0])
    channels = property(lambda self: self.legacy_shape[1])
    height = property(lambda self: self.legacy_shape[2])
    width = property(lambda self: self.legacy_shape[3])

    def offset(self, *indices: int) -> int:
        """The position in memory of an element. Indices left out are 0."""
        shape = self.legacy_shape if self.num_axes < len(indices) <= 4 else self.shape
        inside = len(indices) <= len(shape) and all(0 <= i < n for i, n in zip(indices, shape, strict=False))
        require(inside, f"the index {indices} is outside the shape {shape_text(self.shape)}")
        return sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices))

    # Access for users, which notifies the watchers

    @property
    def data(self) -> Array:
        return self.edit("data", CPU)

    @property
    def diff(self) -> Array:
        return self.edit("diff", CPU)

    def cpu_data(self) -> Array:
        return self.read("data", CPU)

    def cpu_diff(self) -> Array:
        return self.read("diff", CPU)

    def gpu_data(self) -> Array:
        return self.read("data", current_gpu())

    def gpu_diff(self) -> Array:
        return self.read("diff", current_gpu())

    def mutable_cpu_data(self) -> Array:
        return self.edit("data", CPU)

    def mutable_cpu_diff(self) -> Array:
        return self.edit("diff", CPU)

    def mutable_gpu_data(self) -> Array:
        return self.edit("data", current_gpu())

    def mutable_gpu_diff(self) -> Array:
        return self.edit("diff", current_gpu())

    def read(self, part: Part, device: Device) -> Array:
        self._notify_access(part, device, writing=False)
        array = self.view(part, device)
        if not device.is_gpu:
            array.flags.writeable = False
        return array

    def edit(self, part: Part, device: Device) -> Array:
        self._notify_access(part, device, writing=True)
        array = self.mutable_view(part, device)
        return array if device.is_gpu else self.memory[part].lease(array)

    def assign(self, part: Part, array: Array) -> None:
        """Overwrite a part with an array that broadcasts to it, on the device where that array is."""
        device = device_of(array)
        self._notify_access(part, device, writing=True)
        if device.is_gpu:
            with device.active():
                self.overwritten_view(part, device)[...] = array
        else:
            copy_on_host(np.asarray(array), self.overwritten_view(part, device), casting="unsafe")

    def __dlpack__(self, **options: Any) -> Any:
        """The data on the current device, writable and not copied, for `torch.from_dlpack` and its like."""
        return self.edit("data", current_device()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = current_device().gpu
        return (DLPACK_CPU, 0) if gpu is None else (DLPACK_CUDA, gpu)

    def set_cpu_data(self, array: Array) -> None:
        """Use the caller's array as the host's data, without copying it."""
        require(array.dtype == self.dtype, f"the array holds {array.dtype}, and the blob {self.dtype}")
        memory = {part: SyncedMemory(self.nbytes) for part in PARTS}
        memory["data"].set_cpu_data(array)
        self._notify_access("data", CPU, writing=True)
        if self.memory["diff"].size == self.nbytes:
            memory["diff"] = self.memory["diff"]
        self.memory = memory
        self._owner_lease = memory["data"].lease(array)  # The caller can write at any time.
        self._notify_reshape(moved=True)

    def is_held(self, part: Part) -> bool:
        """Whether a writable host array that was handed out is still alive."""
        return self.memory[part].is_leased

    # Access for layers and plans, which does not notify the watchers

    def view(self, part: Part, device: Device) -> Array:
        return self._shaped(self.memory[part].on(device))

    def mutable_view(self, part: Part, device: Device) -> Array:
        return self._shaped(self.memory[part].mutable_on(device))

    def overwritten_view(self, part: Part, device: Device) -> Array:
        return self._shaped(self.memory[part].overwritten_on(device))

    def alias(self, shape: Shape, own_diff: bool = False) -> "Blob":
        """A blob on the same memory, perhaps of another shape."""
        other = Blob(shape, self.dtype)
        other.memory |= {"data": self.memory["data"]} if own_diff else self.memory
        return other

    def snapshot(self) -> "Blob":
        """A new blob with this one's data, copied on the side where the data is."""
        copy, device = Blob(self.extent, self.dtype), self.memory["data"].head_device
        caffe_copy(self.view("data", device), copy.overwritten_view("data", device))
        return copy

    # Whole-blob operations

    def update(self) -> None:
        """data −= diff, where the data's head is."""
        device = self.memory["data"].head_device
        with device.active():
            caffe_axpy(-1, self.read("diff", device), self.edit("data", device))

    def copy_from(self, source: "Blob", copy_diff: bool = False, reshape: bool = False) -> None:
        """Copy the source's data, or its diff instead, on the current device."""
        if reshape:
            self.reshape_like(source)
        require(
            source.extent == self.extent,
            f"cannot copy a blob of shape {shape_text(source.extent)} into one of {shape_text(self.extent)}",
        )
        part: Part = "diff" if copy_diff else "data"
        caffe_copy(source.read(part, current_device()), self.edit(part, current_device()))

    def to_proto(self, write_diff: bool = False) -> BlobProto:
        return encode_blob(self.cpu_data(), self.cpu_diff() if write_diff else None)

    def from_proto(self, proto: BlobProto, reshape: bool = True) -> None:
        stored = decode_blob(proto)
        if reshape:
            self.reshape(*stored.data.shape)
        self.load(stored)

    def load(self, stored: StoredBlob) -> None:
        self.require_fit(stored)
        caffe_copy(stored.data, self.mutable_cpu_data())
        if stored.diff is not None:
            caffe_copy(stored.diff, self.mutable_cpu_diff())

    def require_fit(self, stored: StoredBlob) -> None:
        require(
            stored.fits(self.extent),
            f"the stored shape is {shape_text(stored.data.shape)}, but {shape_text(self.extent)} is needed",
        )

    def _shaped(self, memory: Array) -> Array:
        if isinstance(memory, np.ndarray):  # One call is quicker than the three below, and every pass makes several.
            return np.ndarray(self.extent, self.dtype, memory)
        return memory[: self.nbytes].view(self.dtype).reshape(self.extent)

    def _notify_access(self, part: Part, device: Device, writing: bool) -> None:
        for watcher in self.watchers:
            watcher.before_access(self, part, device, writing)

    def _notify_reshape(self, moved: bool) -> None:
        for watcher in self.watchers:
            watcher.after_reshape(self, moved)


def same_data(blob: Blob, other: Blob, device: Device = CPU, tolerance: float = 0) -> bool:
    """Whether two blobs hold the same bits, so that NaN equals NaN, or else agree within a relative tolerance."""
    if blob.count != other.count:
        return False
    one, two = (each.view("data", device).ravel() for each in (blob, other))
    if tolerance:
        return bool(device.xp.allclose(one, two, tolerance, 0, equal_nan=True))
    bits = f"u{blob.dtype.itemsize}"
    return bool((one.view(bits) == two.view(bits)).all())

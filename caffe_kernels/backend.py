"""What a back end provides, and what it is given to work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from caffe_core import Array, Device, Shape, SyncedMemory, caffe_copy
from caffe_core.ops import Conv, Param
from caffe_kernels.jobs import Epilogue, Evaluate, Job
from caffe_kernels.symbols import Code

Launch: TypeAlias = Callable[[], None]  # work bound to fixed buffers
NO_PROLOGUE = Epilogue()


class Task(NamedTuple):
    """The launches of one step, and what to call it in an error."""

    label: str
    launches: Sequence[Launch]


class Program(Protocol):
    """Tasks recorded so that running them costs next to no Python."""

    def run(self) -> None: ...

    def task_milliseconds(self) -> list[float]:
        """Each task's time in the last run of a timed program."""


class Memory(Protocol):
    """Arrays on the device."""

    def keep(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """Zeros that stay the caller's."""

    def scratch(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """Undefined values that other steps overwrite: the caller's only within one forward or backward."""

    def workspace(self, size: int) -> Array:
        """At least so many bytes of scratch for one launch, which the caller's other launches may share."""


def table(memory: Memory, numbers: ArrayLike, dtype: DTypeLike = np.int32) -> Array:
    """Numbers from the host, kept on the device in a row."""
    row = np.append(numbers, 0).astype(dtype)  # An empty table needs an address too.
    caffe_copy(row, kept := memory.keep(len(row), dtype=dtype))
    return kept


class PackedLaunches(NamedTuple):
    packing: list[Launch]  # These put the weights in the order that the rest read them.
    computing: list[Launch]

    @classmethod
    def joined(cls, parts: Sequence["PackedLaunches"]) -> "PackedLaunches":
        return cls(
            [each for part in parts for each in part.packing], [each for part in parts for each in part.computing]
        )


class Convolver(Protocol):
    """One convolution on channels-last arrays."""

    name: str  # known once a product is bound

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        """The epilogue has no centre. Without groups and an addend, y may be some of a wider array's channels."""

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        """PackedLaunches weights outlive the step only if they are `persistent`, as in a deconvolution's forward pass.

        On a GPU, here and in `weight_gradient`, dy may be some of a wider array's channels, as y may.
        """

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        """Add to `gradient`, which is in Caffe's order."""


@runtime_checkable
class SumsBias(Protocol):
    """A convolver that can add to the bias's gradient too, from the same pass over dy."""

    def weight_and_bias_gradients(self, dy: Array, gradient: Array, bias_gradient: Array) -> list[Launch]: ...


class Backend(Protocol):
    def has_kernel(self, job: type) -> bool:
        """Whether a kernel is registered for this type of job."""

    def launch(self, job: Job) -> Launch: ...

    def evaluate(self, code: Code, job: Evaluate) -> Launch:
        """Its kernel is compiled for the code."""

    def parts(self, rows: int, channels: int) -> int:
        """How many partial sums a reduction over rows leaves for each channel."""

    def convolver(self, context: "Context", op: Conv, x: Array, y: Array) -> Convolver: ...

    def fuses(self, op: Conv, x: Shape, y: Shape) -> bool:
        """Whether its convolver does the op's prologue or pooling, between channels-last arrays of these shapes."""

    def gemm(
        self, context: "Context", trans_a: bool, trans_b: bool, a: Array, b: Array, c: Array, accumulate: bool
    ) -> list[Launch]: ...

    def program(self, tasks: Sequence[Task], timed: bool, debug: bool) -> Program:
        """With `debug` it waits for the device after every launch, so that a fault names its task."""


@dataclass(frozen=True)
class Context:
    device: Device
    backend: Backend
    memory: Memory
    precision: str
    backward: bool  # A backward pass may follow, so forward must keep what that needs.
    repacks: bool = False  # The weights change between passes, so each one packs them.
    prologue: Epilogue = NO_PROLOGUE  # what a convolution does to each value of x as it reads it
    borrowed: set[SyncedMemory] = field(default_factory=set)  # the weights that are packed from the host
    _tables: dict[bytes, Array] = field(default_factory=dict)

    def numbers(self, values: Sequence[float]) -> Array:
        """A table of a few floats, which all the steps that need it share."""
        if (key := np.array(values, np.float32).tobytes()) not in self._tables:
            self._tables[key] = table(self.memory, values, np.float32)
        return self._tables[key]

    def data(self, param: Param | None) -> Array:
        return param and param.blob.view("data", self.device)

    def data_to_pack(self, param: Param) -> Array:
        """Weights that only packing reads. If that is seldom, a GPU need not hold them beside the packed ones."""
        blob, memory = param.blob, param.blob.memory["data"]
        if self.repacks or not memory.can_be_borrowed:
            return self.data(param)
        self.borrowed.add(memory)
        return memory.borrowed_by(self.device)[: blob.nbytes].view(blob.dtype).reshape(blob.shape)

    def diff(self, param: Param | None) -> Array:
        """Where a parameter's gradient is added, or None if it needs none."""
        return param.blob.view("diff", self.device) if param and param.learns else None

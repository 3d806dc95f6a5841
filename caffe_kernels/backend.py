"""The interface between binders and the two back ends, `cpu` and `cuda`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from caffe_core import Array, Device, Shape, SyncedMemory, caffe_copy
from caffe_core.ops import Conv, Param
from caffe_kernels.jobs import Epilogue, Evaluate, Job
from caffe_kernels.symbols import Code

Launch: TypeAlias = Callable[[], None]  # runs a kernel on fixed buffers
NO_PROLOGUE = Epilogue()


class Task(NamedTuple):
    """The launches of one step, and what to call that step in an error."""

    label: str
    launches: Sequence[Launch]


class Program(Protocol):
    """Tasks recorded so that running them takes almost no Python: one native call, or one CUDA graph."""

    def run(self) -> None: ...

    def task_milliseconds(self) -> list[float]:
        """Each task's time in the last run of a timed program."""


class Memory(Protocol):
    """Where a binder gets the arrays that it needs on the device."""

    def keep(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """An array of zeros that lasts as long as the plan, and that no other step writes."""

    def scratch(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """An array that is valid only during this step's forward pass, or only during its backward pass."""

    def workspace(self, size: int) -> Array:
        """At least `size` bytes that are valid only during one launch."""


def table(memory: Memory, numbers: ArrayLike, dtype: DTypeLike = np.int32) -> Array:
    """A flat copy of the numbers on the device."""
    row = np.append(numbers, 0).astype(dtype)  # An empty table needs an address too.
    caffe_copy(row, kept := memory.keep(len(row), dtype=dtype))
    return kept


class PackedLaunches(NamedTuple):
    packing: list[Launch]  # These reorder the weights for the kernels, and need only run when the weights change.
    computing: list[Launch]

    @classmethod
    def joined(cls, parts: Sequence["PackedLaunches"]) -> "PackedLaunches":
        packing = [launch for part in parts for launch in part.packing]
        return cls(packing, [launch for part in parts for launch in part.computing])


class Convolver(Protocol):
    """The forward pass and the two gradients of one convolution, on channels-last arrays.

    Without groups and an addend, y may be some of a wider array's channels. On a GPU, so may dy.
    """

    name: str  # of the algorithm, once `forward` has chosen it

    def forward(self, epilogue: Epilogue) -> PackedLaunches:
        """The epilogue's `centre` is never set."""

    def data_gradient(self, dy: Array, dx: Array, epilogue: Epilogue, persistent: bool = False) -> PackedLaunches:
        """The packed weights are scratch unless `persistent`, which a deconvolution's forward pass asks for."""

    def weight_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        """Add to `gradient`, which is in Caffe's order."""


@runtime_checkable
class FusesBiasGradient(Protocol):
    """A convolver that can also add to the bias's gradient, in the same pass over dy."""

    def weight_and_bias_gradients(self, dy: Array, gradient: Array, bias_gradient: Array) -> list[Launch]: ...


class Backend(Protocol):
    """Kernels register with their back end by the type of their job, so a new op adds nothing here."""

    def has_kernel(self, job: type) -> bool: ...

    def launch(self, job: Job) -> Launch: ...

    def evaluate(self, code: Code, job: Evaluate) -> Launch:
        """Compile a traced formula into a kernel of its own."""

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
    """What a binder knows of the plan that it is part of."""

    device: Device
    backend: Backend
    memory: Memory
    precision: str
    backward: bool = False  # A backward pass may follow, so forward must keep what that needs.
    repacks: bool = False  # The weights change between passes, so each pass packs them.
    prologue: Epilogue = NO_PROLOGUE  # what a convolution does to each value of x as it reads it
    borrowed: set[SyncedMemory] = field(default_factory=set)  # the weights that a GPU packs from host memory
    _tables: dict[bytes, Array] = field(default_factory=dict)

    def constants(self, values: Sequence[float]) -> Array:
        """A table of a few floats, which all the steps that need the same ones share."""
        if (key := np.array(values, np.float32).tobytes()) not in self._tables:
            self._tables[key] = table(self.memory, values, np.float32)
        return self._tables[key]

    def allocate_for_backward(self, *shape: int) -> Array:
        """An array that forward writes and backward reads. In inference it is only scratch."""
        return self.memory.keep(*shape) if self.backward else self.memory.scratch(*shape)

    def data(self, param: Param | None) -> Array:
        return param and param.blob.view("data", self.device)

    def data_to_pack(self, param: Param) -> Array:
        """Weights that only packing reads. If they seldom change, a GPU reads them from pinned host memory."""
        blob, memory = param.blob, param.blob.memory["data"]
        if self.repacks or not memory.can_be_borrowed:
            return self.data(param)
        self.borrowed.add(memory)
        return memory.borrowed_by(self.device)[: blob.nbytes].view(blob.dtype).reshape(blob.shape)

    def diff(self, param: Param | None) -> Array:
        """Where a parameter's gradient is added, or None if it needs none."""
        return param.blob.view("diff", self.device) if param and param.learns else None

"""The base of every layer."""

import copy
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from caffe_core import CPU, Array, Blob, Shape, caffe_axpy, caffe_copy, caffe_gemm, ops
from caffe_core.fillers import check_filler
from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import TRAIN, FillerParameter, LayerParameter

PIECE = 1 << 15  # elements, few enough that temporaries stay in the cache
MANY = 1 << 30  # as the upper bound on a number of bottoms or tops


@dataclass(frozen=True)
class Case:
    """A small use of a layer, which `test-layer --all` checks."""

    param: str = ""  # as `--param` takes it; FOLDER stands for the folder that `files` fills
    bottoms: Sequence[Shape] = ((2, 5, 4, 3),)
    tops: int | None = None  # the usual number if None
    phase: str = "TRAIN"
    files: Callable[[Path], None] | None = None


class Layer:
    """A plain layer, in NCHW: the reference that tuned kernels are checked against, and the fallback without one.

    It keeps nothing about a pass or a shape: `backward` works from the blobs that it is given, and a top
    never shares memory with a bottom. Unless `on_host` or `waits` is set, its work may be captured in a CUDA
    graph, so it must not move values between the host and the device.
    """

    bottoms: ClassVar[tuple[int, int]] = (1, 1)  # the fewest and the most
    tops: ClassVar[tuple[int, int]] = (1, 1)
    cases: ClassVar[Sequence[Case]] = (Case(),)
    param_field: ClassVar[str | None] = None  # its block in LayerParameter, if not named after the type
    is_loss: ClassVar[bool] = False  # The first top has a loss weight of 1 and needs no name.
    on_host: ClassVar[bool] = False  # It runs between plans, and `forward` gives its tops their shapes.
    waits: ClassVar[bool] = False  # It synchronizes with the host, so it cannot be captured in a CUDA graph.
    detects: ClassVar[bool] = False  # Its top's rows are (image, label, score, left, top, right, bottom).
    graded_bottoms: ClassVar[int] = MANY  # the number of leading bottoms that can receive a gradient
    graded_tops: ClassVar[int] = MANY  # the number of leading tops whose diffs backward reads
    diffs_are_gradients: ClassVar[bool] = True  # If not, its parameters' diffs follow an update rule of its own.
    op_runs_backward = True  # If not, the planner uses its op only in nets without a backward pass.
    gradient_tolerance: ClassVar[float] = 1e-5  # against finite differences
    channel_axis = 1  # It is −1 in the copy that `with_channels_last` makes.

    def __init__(self, spec: LayerParameter, dtype: DTypeLike = np.float32) -> None:
        self.spec = spec
        self.name, self.type = spec.name, spec.type
        self.training = spec.phase == TRAIN
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.device = CPU
        self.blobs: list[Blob] = []  # the parameters
        self.fillers: list[FillerParameter | None] = []  # None where a parameter comes with its values
        self.param_propagate_down: list[bool] = []
        self.state: list[Blob] = []  # whatever else `forward` writes, such as a random counter

    def __str__(self) -> str:
        return f"layer '{self.name}' ({self.type})"

    # What a layer defines

    def setup(self, bottom: Sequence[Shape]) -> None:
        """Check the parameters and declare the blobs, once."""

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        """The tops' shapes, for as many tops as the layer can have. Refuse bottoms that do not fit."""
        return [bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        raise NotImplementedError

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        """Overwrite the diffs of the bottoms that are asked for, and add to those of the parameters."""
        raise NotImplementedError

    # What some layers override

    def attach(self, top: Sequence[Blob]) -> None:
        """Give the net's blobs for the tops their first values, if those are not zeros."""

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """The last `forward` again, without its side effects: no new random draw, no statistics."""
        self.forward(bottom, top)

    def verify(self) -> None:
        """After a pass, raise for bad values that `forward` met and could not report from a GPU."""

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        """The layer as an op that kernels may take over."""
        return None

    def in_channels_last(self, bottom: Sequence[Shape]) -> "Layer | None":
        """A layer that does the same to blobs whose channel axis is moved last, if that is easy to give."""
        return None

    def macs(self, bottom: Sequence[Shape]) -> int:
        """Multiply-accumulates in the matrix products of one forward pass."""
        return 0

    def written_blobs(self) -> list[Blob]:
        """The blobs besides the tops that `forward` changes."""
        return self.state

    def can_propagate(self, index: int) -> bool:
        """Whether this bottom has a gradient at all."""
        return index < self.graded_bottoms

    def can_learn(self, index: int) -> bool:
        """Whether this parameter has a gradient at all."""
        return True

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        """Random values for a parameter that keep a deep net's activations at a sane scale."""
        shape = self.blobs[index].shape
        bound = math.sqrt(3 / math.prod(shape[1:])) if len(shape) > 1 else 0.2
        return (rng.random(shape, np.float32) - 0.5) * (2 * bound)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        """Random values for a bottom that cannot take just any, such as labels."""
        return None

    def from_stored(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        """A file's blobs as this layer holds them, if forks store them in other ways."""
        return stored

    def to_stored(self) -> list[Array]:
        """The parameters as a file should hold them."""
        return [blob.cpu_data() for blob in self.blobs]

    def likely_shapes(self) -> list[Shape | None]:
        """For a layer that starts a net: each top's shape if the definition alone implies one."""
        return [None] * len(self.spec.top)

    @classmethod
    def set_batch_size(cls, spec: LayerParameter, size: int) -> None:
        """Make a layer that starts a net give batches of this size."""

    @classmethod
    def redirect_output(cls, spec: LayerParameter, path: Path) -> None:
        """Make a layer that writes a file write `path` instead."""

    @property
    def public(self) -> Any:
        """The object that stands for this layer in `net.layers`."""
        return self

    # Helpers for writing layers

    @property
    def xp(self) -> Any:
        return self.device.xp

    def add_param(self, shape: Shape, filler: FillerParameter) -> None:
        check_filler(filler)
        self.blobs.append(Blob(shape, self.dtype))
        self.fillers.append(filler)
        self.param_propagate_down.append(False)

    def learns(self, index: int) -> bool:
        """Whether the parameter exists and backward should add to its diff."""
        return index < len(self.blobs) and self.param_propagate_down[index]

    def param(self, index: int) -> ops.Param:
        return ops.Param(self.blobs[index], self.param_propagate_down[index])

    def optional_param(self, index: int) -> ops.Param | None:
        return self.param(index) if index < len(self.blobs) else None

    def data(self, blob: Blob) -> Array:
        return blob.view("data", self.device)

    def diff(self, blob: Blob) -> Array:
        return blob.view("diff", self.device)

    def mutable_data(self, blob: Blob) -> Array:
        return blob.mutable_view("data", self.device)

    def mutable_diff(self, blob: Blob) -> Array:
        return blob.mutable_view("diff", self.device)

    def set_data(self, blob: Blob, values: Array) -> None:
        caffe_copy(values, blob.overwritten_view("data", self.device))

    def set_diff(self, blob: Blob, values: Array) -> None:
        caffe_copy(values, blob.overwritten_view("diff", self.device))

    def in_pieces(self, *arrays: Array) -> Iterator[list[Array]]:
        """Matching flat pieces of arrays of one size. On the CPU they keep NumPy's temporaries in the cache."""
        flat = [array.reshape(-1) for array in arrays]
        size = flat[0].size if self.device.is_gpu else PIECE
        return ([array[start : start + size] for array in flat] for start in range(0, flat[0].size, size))

    def by_images(self, *arrays: Array) -> Iterator[list[Array]]:
        """As `in_pieces`, but each piece is a few whole images, and keeps its shape."""
        count = len(arrays[0])
        step = count if self.device.is_gpu else 4 * PIECE // arrays[0][0].size + 1
        return ([array[start : start + step] for array in arrays] for start in range(0, count, step))

    def by_planes(self, *arrays: Array) -> Iterator[list[Array]]:
        """As `by_images`, with each channel of each image as an image of one channel."""
        return self.by_images(*(array.reshape(-1, 1, *array.shape[2:]) for array in arrays))

    def with_channels_last(self) -> Self:
        layer = copy.copy(self)
        layer.channel_axis = -1
        return layer

    def planes(self, array: Array) -> Array:
        """A view as (images, channels, positions)."""
        return array.reshape(*array.shape[:2], -1)

    def matmul(self, a: Array, b: Array, trans_a: bool = False, trans_b: bool = False) -> Array:
        """Use this in place of `@`, which CuPy does not allow while a CUDA graph is captured."""
        product = self.xp.empty((a.shape[trans_a], b.shape[not trans_b]), self.dtype)
        caffe_gemm(trans_a, trans_b, 1, a, b, 0, product)
        return product

    def add_diff(self, blob: Blob, values: Array) -> None:
        caffe_axpy(1, values.reshape(blob.shape), self.mutable_diff(blob))


@functools.cache
def warn_once(message: str) -> None:
    """Log each distinct warning once, since a command may set a layer up several times."""
    logging.getLogger("caffe").warning("%s", message)


def around_axis(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The counts before, on and after an axis."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def shapes_text(shapes: Sequence[Shape]) -> str:
    return ", ".join(map(shape_text, shapes))


def require_same_shapes(shapes: Sequence[Shape]) -> None:
    require(len(set(shapes)) == 1, f"the bottoms must have one shape, but have {shapes_text(shapes)}")

"""Ops: how a layer describes its work to the planner and the kernels, which never see the layer itself.

A kernel cannot raise an error. So an op that follows indices has a blob of three numbers, `bad_index`, which the layer
checks after the pass: the lowest and the highest of 0 and any indices out of range, and then the limit.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from caffe_core.blob import Blob
from caffe_core.device import Array, Shape


class Op:
    """The base of ops. Each is a frozen dataclass, which a binder turns into launches."""


class Window(NamedTuple):
    """A sliding window, with one number for each spatial axis. The output's shape says where it stops."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @property
    def span(self) -> Shape:
        return tuple((size - 1) * step + 1 for size, step in zip(self.kernel, self.dilation, strict=True))

    def end_pad(self, inputs: Shape, outputs: Shape) -> Shape:
        """The padding after the input that lets the last window fit. It can exceed `pad`."""
        axes = zip(inputs, outputs, self.span, self.stride, self.pad, strict=True)
        return tuple(max(pad, (out - 1) * stride + span - size - pad) for size, out, span, stride, pad in axes)


class Param(NamedTuple):
    blob: Blob
    learns: bool  # Backward adds to its diff.


@dataclass(frozen=True)
class Conv(Op):
    """A convolution over two or three spatial axes, or if `transposed` a deconvolution."""

    window: Window
    groups: int
    weights: Param
    bias: Param | None
    transposed: bool = False
    has_prologue: bool = False  # It applies the context's prologue to x as it reads it.
    pools: bool = False  # 2×2 max pooling is applied to its result. There is no backward pass then.


@dataclass(frozen=True)
class Gemm(Op):
    """y = x·weightsᵀ + bias, with each image of x as a row."""

    weights: Param
    bias: Param | None


@dataclass(frozen=True)
class MatMul(Op):
    """A Gemm with several batch axes. Its outputs are not on the channel axis, so it joins no Fusion."""

    gemm: Gemm


@dataclass(frozen=True)
class LSTM(Op):
    """Its bottoms are x and Caffe's `cont`. `states` holds h and c from before the pass, and then from after it."""

    input_gemm: Gemm
    recurrent_weights: Param
    states: Blob


@dataclass(frozen=True)
class BatchNorm(Op):
    """(x − mean) / √(variance + eps) for each channel. `sums` are the three blobs of Caffe's layer."""

    sums: tuple[Blob, Blob, Blob]
    eps: float
    batch_statistics: bool  # Use the batch's mean and variance, and add them to the sums once those have decayed.
    decay: float


@dataclass(frozen=True)
class Affine(Op):
    """x·scale + shift for each channel."""

    scale: Param | None
    shift: Param | None


@dataclass(frozen=True)
class Add(Op):
    """The sum of two bottoms."""

    after_activation: bool = False  # In a Fusion, the sum otherwise comes first.


@dataclass(frozen=True)
class Activation(Op):
    """ReLU and its kin: x where it is positive, slope·x elsewhere, and `ceiling` at most.

    `slope` is not negative, and with a ceiling it is below 1. PReLU gives `slopes`, one for each channel, instead.
    """

    slope: float = 0
    slopes: Param | None = None
    ceiling: float = math.inf


Fusible: TypeAlias = Conv | Gemm | BatchNorm | Affine | Add | Activation


@dataclass(frozen=True)
class Fusion(Op):
    """Ops that run as one, in the order of these fields. With `add`, the last bottom is the addend."""

    linear: Conv | Gemm | None = None
    batch_norm: BatchNorm | None = None
    affine: Affine | None = None
    add: Add | None = None
    activation: Activation | None = None

    @classmethod
    def of(cls, op: Fusible) -> Self:
        kinds = (Conv | Gemm, BatchNorm, Affine, Add, Activation)
        return cls(*(op if isinstance(op, kind) else None for kind in kinds))  # type: ignore[arg-type]

    def followed_by(self, other: Self) -> Self | None:
        """Both as one, if all of the other's ops come later in the order than all of these."""
        ours, theirs = ({name: op for name, op in vars(each).items() if op} for each in (self, other))
        order = list(vars(self))
        is_later = max(map(order.index, ours)) < min(map(order.index, theirs))
        return dataclasses.replace(self, **theirs) if is_later else None


@dataclass(frozen=True)
class Prologue(Op):
    """A convolution, `after`, that applies the BatchNorm and the ReLU `before` it to each input as it reads that."""

    before: Fusion
    after: Fusion


@dataclass(frozen=True)
class Pool(Op):
    window: Window
    average: bool

    MAX_AREA = 2**24  # in a window or a plane, since a maximum's position is held in a float32


@dataclass(frozen=True)
class MaxPoolWithIndices(Pool):
    """Max pooling whose second top has each maximum's position in its plane, or −1 for an empty window."""


@dataclass(frozen=True)
class MaxUnpool(Op):
    """Zeros, except that the first bottom's values go to the positions that the second gives in each plane."""

    bad_index: Blob


@dataclass(frozen=True)
class SPP(Op):
    """Several poolings of one bottom, flattened and concatenated. Each comes with the height and width of its grid."""

    levels: tuple[tuple[Pool, Shape], ...]


@dataclass(frozen=True)
class RoiPool(Op):
    """ROIPooling takes each bin's maximum. PSROIPooling, which is `position_sensitive`, takes its average."""

    scale: float
    position_sensitive: bool
    bad_index: Blob  # for the number of a region's image


@dataclass(frozen=True)
class TopK(Op):
    """For each row of `length`: the indices of its `count` largest values, then those values. Later ones win a tie."""

    length: int
    count: int
    gives_indices: bool
    gives_values: bool
    over_channels: bool  # A row is the channels of one pixel.


@dataclass(frozen=True)
class Gather(Op):
    """For each index in the bottom, that row of `table`, plus the bias."""

    bad_index: Blob
    table: Param
    bias: Param | None


@dataclass(frozen=True)
class LRN(Op):
    """x·(k + alpha/size·Σx²)^−beta, summing over `size` neighbouring channels."""

    size: int
    alpha: float
    beta: float
    k: float


@dataclass(frozen=True)
class Formula(Op):
    """An elementwise function, y = value(*xs). gradient(index, xs, y, dy) gives the diff of one of the bottoms.

    Both are traced and compiled, so they may use only arithmetic, comparisons, powers other than 0, and NumPy's
    where, maximum, minimum, logical_and, sign, sqrt, exp, log, log1p and tanh.
    """

    value: Callable[..., Array]
    gradient: Callable[[int, Sequence[Array], Array, Array], Array]
    bottoms: int = 1

    MOST_BOTTOMS = 4
    HIGHEST_POWER = 8


@dataclass(frozen=True, kw_only=True)
class RowFormula(Formula):
    """A Formula on rows of `length` elements, which may also take the `sum` and the `mean` of each row.

    A bottom after the first may have just one value for each row.
    """

    length: int


@dataclass(frozen=True, kw_only=True)
class SumFormula(RowFormula):
    """The top has the sum of the values in each row, or in all, divided by `divisor`. dy is that sum's diff."""

    divisor: float = 1


@dataclass(frozen=True)
class ScaledFormula(Op):
    """A RowFormula on channels-last memory, and then an Affine."""

    formula: RowFormula
    affine: Affine


@dataclass(frozen=True)
class WindowFormula(Op):
    """A Formula of one bottom that takes means over a window. `formula` is given the function that takes them."""

    formula: Callable[[Callable[[Array], Array]], Formula]
    window: Window


@dataclass(frozen=True)
class Softmax(Op):
    """Softmax, over the channels or else over the last axis."""

    over_channels: bool


@dataclass(frozen=True)
class CrossEntropy(Op):
    """Σ −log softmax(x)[label] / divisor, with the classes as x's channels and the labels as a second bottom."""

    ignored: int | None
    divisor: float | None  # If None, the number of labels that are not ignored, and at least 1.
    bad_index: Blob


@dataclass(frozen=True)
class Accuracy(Op):
    """The share of labels whose score is among the `top_k` of the channels. A tie counts against the label."""

    top_k: int
    ignored: int | None
    bad_index: Blob


@dataclass(frozen=True)
class Concat(Op):
    """The bottoms side by side, along the one axis where their shapes differ from the top's."""

    on_channels: bool = True


@dataclass(frozen=True)
class Slice(Op):
    """The reverse of Concat: the tops are the bottom's parts."""

    on_channels: bool = True


@dataclass(frozen=True)
class Excitation(Op):
    """One bottom times another that has a factor for each channel of each image, plus a third if there is one."""

    factors: int  # which of the first two bottoms holds them


class SparseMatrix(NamedTuple):
    """In coordinate form, on the host: output `outputs[i]` receives input `inputs[i]` times `weights[i]`."""

    inputs: Array
    outputs: Array
    weights: Array

    @classmethod
    def copying(cls, inputs: Array) -> "SparseMatrix":
        return cls(inputs, np.arange(len(inputs)), np.ones(len(inputs)))

    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self.outputs, self.inputs, self.weights)


@dataclass(frozen=True, eq=False)
class Resample(Op):
    """A separable linear map of each plane of the first bottom: one matrix for its height, and one for its width."""

    down: SparseMatrix
    across: SparseMatrix


@dataclass(frozen=True, eq=False)
class ResampleAlongAxis(Op):
    """A linear map along one axis, of the bottom seen as (outer, that axis, inner)."""

    outer: int
    inner: int
    across: SparseMatrix
    down = SparseMatrix.copying(np.arange(1))  # Kernels see images that are one pixel high.


@dataclass(frozen=True)
class Transpose(Op):
    """The elements are a stack of matrices, each of which is transposed."""

    rows: int
    columns: int
    in_pixels: bool = False  # Each matrix is a pixel's channels.


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A top that follows from the bottoms' shapes alone."""

    values: Array  # on the host


@dataclass(frozen=True)
class Dropout(Op):
    """Keeps element i, times `scale`, where random_bits(*counter, i) ≥ `threshold`.

    `counter` holds the seed and the number of draws, to which each forward pass first adds one.
    """

    counter: Blob
    threshold: int
    scale: float


@dataclass(frozen=True)
class Alias(Op):
    """Each top is the bottom's elements, in the same order. Backward sums the tops' diffs."""

    channels_last: bool = False  # That order is the bottom's with its channel axis moved last.


@dataclass(frozen=True)
class NonMaxSuppression:
    """Of boxes sorted by score, keeps each whose IoU with every kept box of its label is `threshold` at most.

    After each kept box, a threshold above 0.5 is multiplied by `eta`. Detection layers call it on the host.
    """

    threshold: float
    most: int
    eta: float = 1


Suppressor: TypeAlias = Callable[
    [NonMaxSuppression, Array, Array], Array
]  # from boxes and labels to the kept positions

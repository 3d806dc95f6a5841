"""Ops: how a hot layer describes itself to the planner and the kernels, which never see the layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from caffe_core.blob import Blob
from caffe_core.device import Array, Shape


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
class Conv:
    """A convolution over two or three axes whose windows stay within the padding, or if `transposed` its adjoint."""

    window: Window
    groups: int
    weights: Param
    bias: Param | None
    transposed: bool = False
    has_prologue: bool = False  # It applies the context's prologue to x as it reads it.
    pools: bool = False  # Only the largest of each 2×2 results is kept. It has no backward pass then.


@dataclass(frozen=True)
class Gemm:
    """y = x·weightsᵀ + bias, with each image of x as a row."""

    weights: Param
    bias: Param | None


@dataclass(frozen=True)
class MatMul:
    """A Gemm whose rows lie along several leading axes. Its outputs are no channels, so it joins no Fusion."""

    gemm: Gemm


@dataclass(frozen=True)
class LSTM:
    """An LSTM over x and the continuation flags. `states` holds h and c as they were before the pass, then after it."""

    input_gemm: Gemm
    recurrent_weights: Param
    states: Blob


@dataclass(frozen=True)
class BatchNorm:
    """(x − mean) / √(variance + eps) for each channel. `sums` are BatchNorm's three blobs."""

    sums: tuple[Blob, Blob, Blob]
    eps: float
    batch_statistics: bool  # Measure the batch, and add it to the sums after they decay.
    decay: float


@dataclass(frozen=True)
class Affine:
    """x·scale + shift for each channel."""

    scale: Param | None
    shift: Param | None


@dataclass(frozen=True)
class Add:
    """The sum of two bottoms."""

    is_last: bool = False  # In a Fusion, it comes after the activation.


@dataclass(frozen=True)
class Activation:
    """x where it is positive and slope·x elsewhere. The slope is not negative, unless it is each channel's own.

    A result is held at `ceiling`, and passes no gradient there. That goes with a slope below 1.
    """

    slope: float = 0
    slopes: Param | None = None
    ceiling: float = math.inf


@dataclass(frozen=True)
class Fusion:
    """Ops that run as one, in the order of these fields. With `add`, the last bottom is the addend."""

    product: Conv | Gemm | None = None
    batch_norm: BatchNorm | None = None
    affine: Affine | None = None
    add: Add | None = None
    activation: Activation | None = None


@dataclass(frozen=True)
class Prologue:
    """A convolution that applies the BatchNorm and the ReLU `before` it as it reads, whose result is not stored."""

    before: Fusion
    after: Fusion


@dataclass(frozen=True)
class Pool:
    window: Window
    average: bool

    MOST_PLACES = 2**24  # that a float32 tells apart


@dataclass(frozen=True)
class MaxPoolWithIndices(Pool):
    """Max pooling whose second top has each maximum's position in its plane, or −1 for an empty window."""


@dataclass(frozen=True)
class MaxUnpool:
    """Zeros, but for the first bottom's values at the second's positions in each plane.

    `bad_index` receives 0, then 0 or a position that is outside, and then the plane's area.
    """

    bad_index: Blob


@dataclass(frozen=True)
class SPP:
    """Several poolings of one bottom, each with its height and width of results, flattened side by side."""

    levels: tuple[tuple[Pool, Shape], ...]


@dataclass(frozen=True)
class RoiPool:
    """ROIPooling, or if it `averages` PSROIPooling. `bad_index` is as MaxUnpool's, for the regions' images."""

    scale: float
    averages: bool
    bad_index: Blob


@dataclass(frozen=True)
class TopK:
    """For each row of `length`: the indices of its `count` largest values, then those values. Later ones win a tie."""

    length: int
    count: int
    gives_indices: bool
    gives_values: bool
    over_channels: bool  # The rows are cut with the channels last.


@dataclass(frozen=True)
class Gather:
    """The rows that the last bottom names, of `table` or else of the first bottom. `bad_index` is as MaxUnpool's."""

    bad_index: Blob
    table: Param | None = None
    bias: Param | None = None


@dataclass(frozen=True)
class LRN:
    """x·(k + alpha/size·Σx²)^−beta, summing over `size` neighbouring channels."""

    size: int
    alpha: float
    beta: float
    k: float


@dataclass(frozen=True)
class Formula:
    """A function of the bottoms' elements, and gradient(index, those, its value, that value's diff): a bottom's diff.

    They use only arithmetic, comparisons, powers other than 0, and NumPy's where, maximum, minimum,
    logical_and, sign, sqrt, exp, log, log1p and tanh.
    """

    value: Callable[..., Array]
    gradient: Callable[[int, Sequence[Array], Array, Array], Array]
    bottoms: int = 1

    MOST_BOTTOMS = 4
    HIGHEST_POWER = 8


@dataclass(frozen=True, kw_only=True)
class RowFormula(Formula):
    """Its arrays are cut into rows of `length` elements, along which it may take their `sum` and `mean`.

    A bottom after the first may have just one value for each row.
    """

    length: int


@dataclass(frozen=True, kw_only=True)
class SumFormula(RowFormula):
    """The top has the sum of each row's values, or of all, over the divisor. The gradient is given that sum's diff."""

    divisor: float = 1


@dataclass(frozen=True)
class ScaledFormula:
    """A RowFormula whose rows are cut with the channels last, and then an Affine."""

    formula: RowFormula
    affine: Affine


@dataclass(frozen=True)
class WindowFormula:
    """A Formula of one bottom. It is made from a function that averages an array over each element's window."""

    formula: Callable[[Callable[[Array], Array]], Formula]
    window: Window


@dataclass(frozen=True)
class Softmax:
    """Softmax, over the channels or else over the last axis."""

    over_channels: bool


@dataclass(frozen=True)
class CrossEntropy:
    """Σ −log softmax(x)[label] / divisor, with the classes as x's channels and the labels as a second bottom.

    `bad_index` receives the lowest and the highest of 0 and the labels that count, and the number of classes.
    """

    ignored: int | None
    divisor: float | None  # If None, the number of labels that count, and at least 1.
    bad_index: Blob


@dataclass(frozen=True)
class Accuracy:
    """The share of labels among the `top_k` scores, with ties counted against. The rest is as in CrossEntropy."""

    top_k: int
    ignored: int | None
    bad_index: Blob


@dataclass(frozen=True)
class Concat:
    """The bottoms side by side, along the one axis where their shapes differ from the top's."""

    on_channels: bool = True


@dataclass(frozen=True)
class Slice:
    """The reverse: the tops are the bottom's parts."""

    on_channels: bool = True


@dataclass(frozen=True)
class Excitation:
    """One of the first two bottoms holds a factor for each channel of each image of the other. A third is added."""

    factors: int  # which bottom that is


class SparseMatrix(NamedTuple):
    """Along one axis, each of these inputs adds to the output beside it, times its weight. All are host arrays."""

    inputs: Array
    outputs: Array
    weights: Array

    @classmethod
    def copying(cls, inputs: Array) -> "SparseMatrix":
        return cls(inputs, np.arange(len(inputs)), np.ones(len(inputs)))

    def reversed(self) -> "SparseMatrix":
        return SparseMatrix(self.outputs, self.inputs, self.weights)


@dataclass(frozen=True, eq=False)
class Resample:
    """A linear map of each plane of the first bottom, which treats the two axes apart."""

    down: SparseMatrix
    across: SparseMatrix


@dataclass(frozen=True, eq=False)
class Pick:
    """A linear map along one axis, of the bottom seen as (outer, that axis, inner)."""

    outer: int
    inner: int
    links: SparseMatrix


@dataclass(frozen=True)
class Transpose:
    """The elements are a stack of matrices, each of which is transposed."""

    rows: int
    columns: int
    in_pixels: bool = False  # Each matrix is a pixel's channels.


@dataclass(frozen=True, eq=False)
class Constant:
    """A top that follows from the bottoms' shapes alone."""

    values: Array  # on the host


@dataclass(frozen=True)
class Dropout:
    """Keeps element i, times `scale`, where random_bits(*counter, i) ≥ `threshold`.

    `counter` holds the seed and the number of draws, to which each forward pass first adds one.
    """

    counter: Blob
    threshold: int
    scale: float


@dataclass(frozen=True)
class Alias:
    """Each top is the bottom's elements, in the same order. Backward sums the tops' diffs."""

    channels_last: bool = False  # That order is the bottom's with its channel axis moved last.


@dataclass(frozen=True)
class NonMaxSuppression:
    """Of boxes that come best first, keeps each that overlaps no kept one of its label by over `threshold`.

    Each that is kept multiplies a threshold above 0.5 by `eta`. It is part of a layer on the host, and is no step.
    """

    threshold: float
    most: int
    eta: float = 1


Suppressor: TypeAlias = Callable[
    [NonMaxSuppression, Array, Array], Array
]  # from boxes and labels to the kept positions
Link: TypeAlias = Conv | Gemm | BatchNorm | Affine | Add | Activation
Movement: TypeAlias = Concat | Slice | Resample | Pick | Transpose | Constant | Alias
Pointwise: TypeAlias = Formula | ScaledFormula | Excitation | Dropout
Windowed: TypeAlias = Pool | MaxUnpool | SPP | RoiPool | LRN | WindowFormula
Sequential: TypeAlias = MatMul | LSTM
Choice: TypeAlias = Softmax | CrossEntropy | Accuracy | TopK | Gather
Op: TypeAlias = Link | Fusion | Prologue | Sequential | Windowed | Choice | Pointwise | Movement

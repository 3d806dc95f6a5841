"""Jobs: the arguments of each kernel that both back ends have, and what that kernel must compute.

The CPU's kernels read these tuples, and the CUDA structs are generated from them. An array is a matrix of `rows` by
`channels`, mostly with a row for each pixel. An array left ABSENT switches its part of the work off. A `step` is a
distance between rows, in elements. `down` describes the vertical axis, and `across` the horizontal one.
"""

import math
from typing import Annotated, Any, NamedTuple, Protocol, Self, TypeAlias

from caffe_core import Array

Job: TypeAlias = tuple[Any, ...]
ABSENT: Array = None


class Floats(Protocol):
    """An array of float32 when a job is made. Inside a kernel it is a pointer, which is false if ABSENT."""

    def __getitem__(self, index: int) -> float: ...
    def __setitem__(self, index: int, value: float) -> None: ...
    def __add__(self, offset: int) -> Self: ...


class Words(Protocol):
    """The same as Floats, for uint32."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...


# A blob's data or diff, which a GPU may hold in bfloat16. A job's Values all have one number type, and its
# OtherValues may have another.
Values: TypeAlias = Annotated[Floats, "Value"]
OtherValues: TypeAlias = Annotated[Floats, "OtherValues"]


# Moving and adding


class Transpose(NamedTuple):
    """x is (images, rows, columns), and y is (images, columns, rows)."""

    images: int
    rows: int
    columns: int
    x: OtherValues
    y: Values


class Copy(NamedTuple):
    rows: int
    channels: int
    x: OtherValues
    x_step: int
    y: Values
    y_step: int


class Sum(NamedTuple):
    """y = a + b + c + d"""

    rows: int
    channels: int
    y: Values
    a: Values
    b: Values
    c: Values = ABSENT
    d: Values = ABSENT


# Everything that works channel by channel


class Epilogue(NamedTuple):
    """What a kernel does to each result x before storing it. `centre`, `scale`, `shift` and `slopes` go by channel.

    It computes v = (x − centre)·scale + shift + addend, then slope·v where v is negative, and `ceiling` at most.
    A slope of 1 means that there is no activation. With `adds_last`, the addend is added after the activation.
    On the CPU, the addend may lie where the result goes.
    Backward gives a `mask` in place of an activation, and the result is zeroed where that is not positive.
    """

    centre: Floats = ABSENT
    scale: Floats = ABSENT
    shift: Floats = ABSENT
    addend: Values = ABSENT
    slope: float = 1
    slopes: Floats = ABSENT
    ceiling: float = math.inf
    mask: Values = ABSENT
    adds_last: int = False

    @property
    def is_identity(self) -> bool:
        return self.slope == 1 and all(
            each is None for each in (self.centre, self.scale, self.shift, self.addend, self.mask)
        )


class ApplyEpilogue(NamedTuple):
    """y = epilogue(x), in place if they are the same."""

    rows: int
    channels: int
    x: OtherValues
    epilogue: Epilogue
    y: Values
    y_step: int


class Sums(NamedTuple):
    """Two sums for each channel, as partial sums that a later kernel adds up: `values` is (parts, 2, channels)."""

    parts: int = 0
    values: Floats = ABSENT


class Moments(NamedTuple):
    """Sums d and d², where d is x minus its first row. That keeps the variance accurate when the mean is large."""

    rows: int
    channels: int
    x: Values
    sums: Sums


class Statistics(NamedTuple):
    """BatchNorm's three blobs. A batch's `moments` are used instead if given, and update the blobs with `decay`."""

    means: Floats = ABSENT
    variances: Floats = ABSENT
    weight: Floats = ABSENT
    eps: float = 0
    decay: float = 0
    moments: Moments = Moments(0, 0, ABSENT, Sums())


class Coefficients(NamedTuple):
    """Fills an epilogue so that it computes normalise(x + bias)·gamma + beta.

    If the epilogue has no centre, the mean goes into its shift.
    `inv_std` receives 1 / √(variance + eps).
    """

    channels: int
    bias: Floats
    statistics: Statistics
    gamma: Floats
    beta: Floats
    epilogue: Epilogue
    inv_std: Floats


class ActivationBackward(NamedTuple):
    """Describes g: dy times the activation's derivative. The sign comes from y, or else from epilogue(x)."""

    dy: Values
    y: Values
    y_step: int  # for dy too
    x: Values
    epilogue: Epilogue


class ActivationGradient(NamedTuple):
    """Writes g to `activation_diff`, and sums g and g·(x − centre). For PReLU, the second sum is dy·min(x, 0)."""

    rows: int
    channels: int
    activation: ActivationBackward
    activation_diff: Values
    sums: Sums


class ChannelGradients(NamedTuple):
    """From ActivationGradient's sums, adds to the two diffs and writes the terms that InputGradient subtracts."""

    rows: int
    channels: int
    sums: Sums
    inv_std: Floats
    gamma_diff: Floats
    beta_diff: Floats
    mean_gradient: Floats
    variance_gradient: Floats


class InputGradient(NamedTuple):
    """dx = (g − mean_gradient − (x − centre)·variance_gradient)·scale"""

    rows: int
    channels: int
    activation: ActivationBackward
    mean_gradient: Floats
    variance_gradient: Floats
    dx: Values


# Pooling


MAX_AREA_FOR_BYTES = 256  # For windows up to this area, a GPU stores argmax in bytes.


class PoolAxis(NamedTuple):
    size: int
    outputs: int
    kernel: int
    stride: int
    pad: int


class Pooling(NamedTuple):
    """Each row is a window. `argmax` receives each maximum's place in its window, in the back end's own form.

    With `gives_indices` it receives the position in the plane instead, as a float.
    """

    rows: int
    channels: int
    down: PoolAxis
    across: PoolAxis
    average: int
    gives_indices: int
    x: Values
    y: Values
    argmax: Floats


class PoolingGradient(NamedTuple):
    """Each row is an input pixel. It gathers from the windows that hold it, so no two write one place.

    With `masks_bottom_diff`, only a positive maximum passes its diff back, and `addend` counts only where x is
    positive. `pooling` has its y only then, and its x only with an addend too.
    """

    rows: int
    channels: int
    pooling: Pooling
    dy: Values
    dx: Values
    addend: Values
    masks_bottom_diff: int


class Scatter(NamedTuple):
    """Writes each value of x to its position in a plane of y. If it `gathers`, y is read from those positions in x.

    A position outside the plane is reported in `bad_index`, and counts as 0.
    """

    rows: int
    channels: int
    area: int  # rows for each image
    plane_area: int
    gathers: int
    positions: Floats
    x: Floats
    y: Floats
    bad_index: Floats


class RoiAxis(NamedTuple):
    size: int
    bins: int


class Rois(NamedTuple):
    """The regions and their bins. If `position_sensitive` (PSROIPooling), a pixel's channels are sorted by bin."""

    boxes: Floats
    scale: float
    position_sensitive: int
    images: int
    down: RoiAxis
    across: RoiAxis


class RoiPool(NamedTuple):
    """Each row is a bin. `argmax` receives each maximum's position in its plane."""

    rows: int
    channels: int
    rois: Rois
    x: Floats
    y: Floats
    argmax: Floats
    bad_index: Floats


class RoiPoolGradient(NamedTuple):
    """Adds to dx."""

    rows: int
    channels: int
    rois: Rois
    argmax: Floats
    dy: Floats
    dx: Floats


# Giving indices and following them


class TopK(NamedTuple):
    """Writes the indices and the values of each row's `top_k` largest elements, in rows that are `step` apart."""

    rows: int
    channels: int
    top_k: int
    x: Floats
    indices: Floats
    values: Floats
    step: int


class Gather(NamedTuple):
    """Row i of y is row indices[i] of the table. An index out of range goes to `bad_index`, and counts as 0."""

    rows: int
    channels: int
    limit: int
    indices: Floats
    table: Floats
    y: Floats
    bad_index: Floats


class ScatterAdd(NamedTuple):
    """The reverse of Gather: adds each row of `terms` to the table's row of its index."""

    rows: int
    channels: int
    limit: int
    indices: Floats
    terms: Floats
    table: Floats


# Resizing and cropping


class ResampleAxis(NamedTuple):
    """A matrix in compressed sparse rows: output i sums the inputs at places[starts[i]:starts[i + 1]], weighted."""

    size: int
    outputs: int
    starts: Words
    places: Words
    weights: Floats


class Resample(NamedTuple):
    """Each row is a pixel of y: a sum of pixels of x, weighted along both axes."""

    rows: int
    channels: int
    down: ResampleAxis
    across: ResampleAxis
    x: Values
    y: Values


# Factors for each image


class Excitation(NamedTuple):
    """y = x·factors + addend, with a row of factors for each `area` rows."""

    rows: int
    channels: int
    area: int
    factors: Values
    x: Values
    addend: Values
    y: Values


class FactorGradient(NamedTuple):
    """Each row of `gradient` receives the sum of x·dy over `area` rows."""

    rows: int
    channels: int
    area: int
    x: Values
    dy: Values
    gradient: Values


# Local response normalisation


class Lrn(NamedTuple):
    """y = x·(k + alpha_over_n·Σx²)^−¾, summing over the channels within `radius`."""

    rows: int
    channels: int
    radius: int
    alpha_over_n: float
    k: float
    x: Values
    y: Values


class LrnGradient(NamedTuple):
    rows: int
    channels: int
    lrn: Lrn
    dy: Values
    dx: Values


# Softmax and its loss


class Softmax(NamedTuple):
    """Along each row."""

    rows: int
    channels: int
    x: Floats
    y: Floats


class SoftmaxGradient(NamedTuple):
    rows: int
    channels: int
    y: Floats
    dy: Floats
    dx: Floats


PARTIAL_LOSS_SIZE = 4  # floats: the sum of the losses, their number, the lowest label and the highest


class Predictions(NamedTuple):
    """The labels, and a row of probabilities for each. A label outside the classes is read as 0."""

    classes: int
    probabilities: Floats
    labels: Floats
    ignored: float  # NaN if all labels count


class PartialLosses(NamedTuple):
    """Each label is a row of one channel. `partials` receives PARTIAL_LOSS_SIZE floats for each of `parts` shares.

    For Accuracy there is a `top_k`, and a label counts 1 if its score is among that many of the best.
    """

    rows: int
    channels: int
    parts: int
    predictions: Predictions
    top_k: int
    partials: Floats


class TotalLoss(NamedTuple):
    """Adds up and divides the results of PartialLosses, each of which is a row of one channel, in one part."""

    rows: int
    channels: int
    parts: int
    partials: Floats
    classes: int
    fixed_divisor: float  # With 0, `divisor` receives the number of losses.
    divisor: Floats
    bad_index: Floats
    loss: Floats


class LossGradient(NamedTuple):
    """dx = (probability − 1 at the label)·dy / divisor, or 0 where the label is ignored."""

    rows: int
    channels: int
    predictions: Predictions
    divisor: Floats
    dy: Floats
    dx: Floats


# Any function of single elements, and of their sums along rows


class Evaluate(NamedTuple):
    """y is the result of a traced formula (`symbols.Code`), whose inputs are `a` to `f`.

    Rows are cut into pieces, and a sum runs over one of those. If the formula ends in a sum, y has that
    sum for each piece, divided by `divisor`.
    """

    rows: int
    channels: int
    piece: int  # elements
    divisor: float
    numbers: Floats
    y: Values
    a: Values
    b: Values = ABSENT
    c: Values = ABSENT
    d: Values = ABSENT
    e: Values = ABSENT
    f: Values = ABSENT


# Dropout


class AdvanceCounter(NamedTuple):
    """Adds one to the number of masks drawn, which is the counter's second word."""

    counter: Words


class Dropout(NamedTuple):
    """The Dropout op. Elements are numbered in NCHW order, so it needs `area`, the rows of one image."""

    rows: int
    channels: int
    area: int
    counter: Words
    threshold: int
    scale: float
    x: Values
    y: Values


# Long short-term memory


class LstmCell(NamedTuple):
    """One step of an LSTM, with a row for each instance. A row of gates is four rows long: i, f, o and g.

    `gates` holds the input's term, and `cont` times `recurrent_term` is added. It receives the activated gates.
    """

    rows: int
    channels: int
    gates: Floats
    recurrent_term: Floats
    cont: Floats  # for each row
    previous_c: Floats
    c: Floats
    h: Floats


class LstmCellGradient(NamedTuple):
    """h's gradient is dy + dh. `dc` holds c's gradient, and receives the previous c's. Without dh, neither is read."""

    rows: int
    channels: int
    step: LstmCell
    dy: Floats
    dh: Floats
    dc: Floats
    d_gates: Floats
    d_recurrent_term: Floats

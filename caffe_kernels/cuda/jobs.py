"""Jobs that only this back end has: those of convolution."""

from typing import NamedTuple

from caffe_kernels.jobs import ABSENT, Epilogue, Floats, Words
from caffe_kernels.sizes import ceil_div
from caffe_kernels.sweep import FilterView, Sweep

MAX_DEPTHWISE_TAPS = 25  # Each tap's gradient takes four registers.


STRIP = 4  # neighbouring pixels that a depthwise kernel's thread makes
STEP = 32  # terms that tensor cores sum at a time


# On tensor cores


class Tiling(NamedTuple):
    """The constants of tensor_cores.cuh."""

    columns: int
    teams: int
    terms: int
    half: int

    @property
    def rows(self) -> int:
        return 64 * self.teams

    def tiles(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


class Divisor(NamedTuple):
    """Division of numbers below 2³¹ as a product and a shift, which a GPU does ten times as fast."""

    multiplier: int
    shift: int

    @classmethod
    def of(cls, number: int) -> "Divisor":
        shift = 31 + (number - 1).bit_length()
        return cls(ceil_div(1 << shift, number), shift)


class Walk(NamedTuple):
    """A sweep, with the points in a line and the lines in an image as divisors."""

    sweep: Sweep
    line: Divisor
    image: Divisor

    @classmethod
    def of(cls, sweep: Sweep) -> "Walk":
        return cls(sweep, Divisor.of(sweep.across.points), Divisor.of(sweep.down.points))


class Widen(NamedTuple):
    """Copies pixels of `depth` channels, with zeros up to a multiple of four."""

    pixels: int
    depth: int
    x: Floats
    y: Floats


class FitFilters(NamedTuple):
    """Finds the power of two that suits each filter, times its `scale`, to float16's range.

    `boosts` receives the scale times that power, and `restorers` one over the power.
    """

    tiling: Tiling
    filters: FilterView
    terms: int
    sources: Words
    scale: Floats
    boosts: Floats
    restorers: Floats


class PackPanels(NamedTuple):
    """`sources` has each term's offset in a filter, or −1 for a zero. Each filter is multiplied by its `scale`."""

    tiling: Tiling
    filters: FilterView
    steps: int
    sources: Words
    scale: Floats
    panels: Floats


class Convolve(NamedTuple):
    """`parts` blocks share each tile's steps. The epilogue's scale is in the filters already.

    `taps` says where each four terms are read, and goes on for two more steps that read nothing.
    """

    tiling: Tiling
    parts: int
    share: int  # of the steps, for each part
    walk: Walk
    groups: int
    depth: int
    outputs: int  # in each group
    tiles_across: Divisor
    steps: int
    taps: Words
    panels: Floats
    restorers: Floats  # for float16
    epilogue: Epilogue
    y: Floats
    partials: Floats = ABSENT
    arrivals: Words = ABSENT  # a zero for each tile


class Correlate(NamedTuple):
    """The filters' gradient, as `partials` of (parts, groups · outputs, terms). Each four terms come as 0, 2, 1, 3."""

    tiling: Tiling
    parts: int
    share: int  # of the steps, for each part
    walk: Walk
    groups: int
    depth: int
    outputs: int
    terms: int
    taps: Words
    dy: Floats
    dy_step: int
    partials: Floats


# With one filter for each channel


class FilterAxis(NamedTuple):
    size: int
    outputs: int
    kernel: int
    stride: int
    pad: int
    dilation: int


class Depthwise(NamedTuple):
    """Each row is a strip of output pixels. The filters are (taps, channels)."""

    rows: int
    channels: int
    down: FilterAxis
    across: FilterAxis
    filters: Floats
    x: Floats
    y: Floats
    epilogue: Epilogue


class DepthwiseDataGradient(NamedTuple):
    """Each row is a strip of input pixels."""

    rows: int
    channels: int
    down: FilterAxis
    across: FilterAxis
    filters: Floats
    dy: Floats
    dx: Floats
    epilogue: Epilogue


class DepthwiseFilterGradient(NamedTuple):
    """Each row is a strip of output pixels. `partials` receives (parts, taps, channels)."""

    rows: int
    channels: int
    down: FilterAxis
    across: FilterAxis
    x: Floats
    dy: Floats
    parts: int
    partials: Floats


# For both


class AddPartials(NamedTuple):
    """Adds partial sums to a gradient of `size`. Weight i of filter f is at f·filter_step + places[i] in each."""

    size: int
    filter_size: int
    places: Words
    filter_step: int
    parts: int
    part_step: int
    partials: Floats
    gradient: Floats

"""Jobs that only this back end has: those of convolution."""

from typing import NamedTuple

from caffe_kernels.geometry import ConvGeometry, FilterView, point_count
from caffe_kernels.jobs import ABSENT, Epilogue, Floats, Values, Words
from caffe_kernels.sizes import ceil_div, round_up

# On tensor cores


class Numbers(NamedTuple):
    """What each factor is rounded to: so many float16 numbers if `half`, and else bfloat16 ones."""

    terms: int
    half: int
    narrow: int = False  # The values are bfloat16 already.

    @property
    def step(self) -> int:
        """The terms that are summed at a time."""
        return 64 if self.narrow else 32

    @property
    def span(self) -> int:
        """The outputs that are packed together."""
        return 32 if self.narrow else 16


class Tiling(NamedTuple):
    """The constants of tiles.cuh and stages.cuh."""

    numbers: Numbers
    read: int
    columns: int
    teams: int
    stages: int  # none for the one kernel that has no queue

    @property
    def rows(self) -> int:
        return 64 * self.teams

    @property
    def stage_bytes(self) -> int:
        columns = round_up(self.columns, 64) if self.numbers.narrow else self.columns
        return 128 * self.rows + 2 * self.numbers.terms * self.numbers.step * columns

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
    """A geometry, with the points in a line and the lines in an image as divisors.

    With `pools`, each point stands for a square of four, whose largest result is kept.
    """

    geometry: ConvGeometry
    line: Divisor
    image: Divisor
    pools: int

    @classmethod
    def of(cls, geometry: ConvGeometry, pools: bool) -> "Walk":
        return cls(geometry, Divisor.of(geometry.across.points), Divisor.of(geometry.down.points), pools)

    @property
    def rows(self) -> int:
        return 4 * round_up(point_count(self.geometry), 4) if self.pools else point_count(self.geometry)


class Widen(NamedTuple):
    """Copies pixels of `depth` channels, with zeros up to a multiple of four."""

    pixels: int
    depth: int
    x: Values
    x_step: int
    y: Values


class TermScales(NamedTuple):
    """Powers of two that divide each term's weights and multiply its inputs, to fit both to float16's range."""

    values: Floats = ABSENT  # (groups, terms)
    in_use: Words = ABSENT  # for each group; if not, the values are to be ignored


class Weights(NamedTuple):
    """Filters to pack. `sources` has each term's offset in a filter, or −1 for a zero."""

    filters: FilterView
    terms: int  # a whole number of steps
    sources: Words
    scale: Floats  # for each filter
    term_scales: TermScales


class FitTerms(NamedTuple):
    """Sets each term's scale to the size of its largest weight."""

    constants: Tiling
    weights: Weights


class CompareTerms(NamedTuple):
    """Puts the terms' scales to use if they are far apart. They cost `convolve` some time."""

    constants: Tiling
    weights: Weights


class FitFilters(NamedTuple):
    """Finds the power of two that suits each filter to float16's range. `restorers` receives what undoes it."""

    constants: Tiling
    weights: Weights
    restorers: Floats


class PackFilters(NamedTuple):
    constants: Tiling
    weights: Weights
    restorers: Floats
    packed: Floats


class Convolve(NamedTuple):
    """`parts` blocks share each tile's steps. The epilogue's scale is in the filters already.

    `taps` says where each few terms are read, and goes on for two more steps that read nothing.
    """

    constants: Tiling
    parts: int
    share: int  # of the steps, for each part
    walk: Walk
    groups: int
    depth: int
    outputs: int  # in each group
    tiles_across: Divisor
    steps: int
    taps: Words
    filters: Floats
    term_scales: TermScales
    restorers: Floats  # for float16
    epilogue: Epilogue
    y: Values
    partials: Floats = ABSENT
    arrivals: Words = ABSENT  # a zero for each warp of each tile


class WeightGradient(NamedTuple):
    """The filters' gradient, as `partials` of (parts, groups · outputs, terms)."""

    constants: Tiling
    parts: int
    share: int  # of the steps, for each part
    walk: Walk
    groups: int
    depth: int
    outputs: int
    terms: int
    taps: Words
    dy: Values
    dy_step: int
    partials: Floats
    column_sums: Floats  # of dy, for the bias: (shares, groups · outputs)

    @property
    def shares(self) -> int:
        tiling = self.constants
        return self.parts * 4 * (tiling.teams * ceil_div(self.terms, tiling.rows) if tiling.numbers.narrow else 1)


# With one filter for each channel


class Stencil(NamedTuple):
    """The constants of patches.cuh."""

    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    patch_h: int
    patch_w: int
    backward: int
    prologue: int
    finishes: int


class Area(NamedTuple):
    height: int
    width: int


class Patches(NamedTuple):
    """The images that are read and those that are cut up, with the patches in a line and the lines in an image."""

    read: Area
    made: Area
    line: Divisor
    image: Divisor


class Depthwise(NamedTuple):
    """Each row is a patch of y. The filters are (taps, channels)."""

    constants: Stencil
    rows: int
    channels: int
    patches: Patches
    prologue: Epilogue
    x: Values
    filters: Floats
    epilogue: Epilogue
    y: Values


class DepthwiseWeightGradient(NamedTuple):
    """Each row is a patch of dy. `partials` receives (parts, taps, channels)."""

    constants: Stencil
    rows: int
    channels: int
    patches: Patches
    prologue: Epilogue
    x: Values
    dy: Values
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

"""The jobs of the implicit GEMM convolution, and the helpers that the depthwise one shares. Only CUDA has them."""

from typing import NamedTuple

from caffe_kernels.geometry import ConvGeometry, FilterView, point_count
from caffe_kernels.jobs import ABSENT, Epilogue, Floats, Values, Words
from caffe_kernels.sizes import ceil_div, round_up


class OperandFormat(NamedTuple):
    """How tensor cores see each value: as a sum of `components` numbers, which are fp16 or otherwise bf16."""

    components: int
    fp16: int
    bf16_values: int = False  # The arrays hold bf16 already, and not float32.

    @property
    def tile_k(self) -> int:
        return 64 if self.bf16_values else 32

    @property
    def interleave(self) -> int:
        """How many filters are packed together (INTERLEAVE in mma.cuh)."""
        return 32 if self.bf16_values else 16


class Tiling(NamedTuple):
    """The compile-time configuration of a GEMM kernel. A block computes tile_m × tile_n results."""

    format: OperandFormat
    copy_width: int  # the channels of x that a thread copies at once
    tile_n: int
    warpgroups: int
    stages: int  # in shared memory; 0 for the float32 weight gradient, which loads through registers

    @property
    def tile_m(self) -> int:
        return 64 * self.warpgroups

    @property
    def stage_bytes(self) -> int:
        columns = round_up(self.tile_n, 64) if self.format.bf16_values else self.tile_n
        return 128 * self.tile_m + 2 * self.format.components * self.format.tile_k * columns

    def tiles(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.tile_m) * ceil_div(columns, self.tile_n)


class Divisor(NamedTuple):
    """Divides a number below 2³¹ by a multiplication and a shift, which a GPU does ten times as fast."""

    multiplier: int
    shift: int

    @classmethod
    def of(cls, number: int) -> "Divisor":
        shift = 31 + (number - 1).bit_length()
        return cls(ceil_div(1 << shift, number), shift)


class Im2col(NamedTuple):
    """The implicit matrix with a row for each output pixel, or with `pools` for each input of a 2×2 max pooling."""

    geometry: ConvGeometry
    width: Divisor  # of the output
    height: Divisor
    pools: int

    @classmethod
    def of(cls, geometry: ConvGeometry, pools: bool) -> "Im2col":
        return cls(geometry, Divisor.of(geometry.across.points), Divisor.of(geometry.down.points), pools)

    @property
    def rows(self) -> int:
        return 4 * round_up(point_count(self.geometry), 4) if self.pools else point_count(self.geometry)


class PadChannels(NamedTuple):
    """Copies pixels of `depth` channels, and appends zeros up to a multiple of four."""

    pixels: int
    depth: int
    x: Values
    x_step: int
    y: Values


class InputScales(NamedTuple):
    """A power of two for each index of K. It divides the weights and multiplies the inputs, to fit fp16's range."""

    values: Floats = ABSENT  # (groups, k_size)
    in_use: Words = ABSENT  # for each group; if false, the values are ignored


class PackFilters(NamedTuple):
    """Writes the filters to `packed`, scaled, rounded and ordered as Convolve reads its operand B."""

    tiling: Tiling
    filters: FilterView
    k_size: int  # a whole number of k-tiles
    offsets: Words  # for each index of K, the weight's offset in its filter, or −1 for padding
    scale: Floats  # the epilogue's, for each filter
    input_scales: InputScales
    descales: Floats = ABSENT  # for each filter, what undoes its scaling to fp16's range
    packed: Floats = ABSENT


class ComputeInputScales(PackFilters):
    """Sets each input scale to the magnitude of the largest weight at that index of K."""


class EnableInputScales(PackFilters):
    """Sets `in_use` only if the input scales are far apart, since applying them slows Convolve."""


class ComputeFilterScales(PackFilters):
    """Finds the power of two that fits each filter to fp16's range, and writes `descales`."""


class Convolve(NamedTuple):
    """y = epilogue(im2col · filters), for forward and the data gradient. The epilogue's scale is in the filters."""

    tiling: Tiling
    split_k: int
    k_tiles_per_split: int
    im2col: Im2col
    groups: int
    depth: int  # input channels in each group
    outputs: int  # output channels in each group
    tiles_across: Divisor
    k_tiles: int
    taps: Words  # see KOrder in tensor_cores.py
    filters: Floats  # This and the next two come from PackFilters.
    input_scales: InputScales
    descales: Floats
    epilogue: Epilogue
    y: Values
    partials: Floats = ABSENT  # for split-K
    arrivals: Words = ABSENT  # for split-K: a counter for each warp of each tile, zero between launches


class WeightGradient(NamedTuple):
    """im2colᵀ · dy, left in `partials` as (split_k, groups · outputs, rows). The fields are as Convolve's."""

    tiling: Tiling
    split_k: int
    k_tiles_per_split: int
    im2col: Im2col
    groups: int
    depth: int
    outputs: int
    rows: int  # the weights of one filter, with padding
    taps: Words
    dy: Values
    dy_step: int
    partials: Floats
    bias_sums: Floats = ABSENT  # partial sums of dy, as (bias_parts, groups · outputs)

    @property
    def bias_parts(self) -> int:
        return 4 * self.split_k


class WeightGradientBf16(WeightGradient):
    @property
    def bias_parts(self) -> int:
        return 4 * self.split_k * self.tiling.warpgroups * ceil_div(self.rows, self.tiling.tile_m)


class AddPartials(NamedTuple):
    """Adds partial sums to a gradient of `size`. In a part, weight i of filter f is at f·filter_step + offsets[i]."""

    size: int
    filter_size: int
    offsets: Words
    filter_step: int
    parts: int
    part_step: int
    partials: Floats
    gradient: Floats

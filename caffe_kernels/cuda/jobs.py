"""Jobs that only this back end has: convolution with one filter for each channel."""

from typing import NamedTuple

from caffe_kernels.jobs import Epilogue, Floats

MAX_DEPTHWISE_TAPS = 25  # Each tap's gradient takes four registers.


class FilterAxis(NamedTuple):
    size: int
    outputs: int
    kernel: int
    stride: int
    pad: int
    dilation: int


class Depthwise(NamedTuple):
    """Each row is an output pixel. The filters are (taps, channels)."""

    rows: int
    channels: int
    down: FilterAxis
    across: FilterAxis
    filters: Floats
    x: Floats
    y: Floats
    epilogue: Epilogue


class DepthwiseDataGradient(NamedTuple):
    """Each row is an input pixel."""

    rows: int
    channels: int
    down: FilterAxis
    across: FilterAxis
    filters: Floats
    dy: Floats
    dx: Floats


class DepthwiseFilterGradient(NamedTuple):
    """Each row is an output pixel. `partials` receives (parts, taps, channels)."""

    rows: int
    channels: int
    down: FilterAxis
    across: FilterAxis
    x: Floats
    dy: Floats
    parts: int
    partials: Floats


class AddPartials(NamedTuple):
    """Adds those partials to a gradient of (filters, taps). Each tap of each filter counts as a channel."""

    channels: int
    filters: int
    parts: int
    partials: Floats
    gradient: Floats

"""The options of `time` beyond a Request. --help imports this module, so it must not import NumPy."""

from dataclasses import dataclass

from caffe_cli.inputs.options import InputOptions


@dataclass(frozen=True)
class TimeOptions:
    forward_only: bool = False
    weights: str | None = None
    no_fuse: bool = False
    iterations: int | None = None
    max_seconds: float | None = None
    cold_cache: bool = False
    streams: tuple[int, ...] | None = None
    inputs: InputOptions = InputOptions()  # noqa: RUF009 - It is frozen.

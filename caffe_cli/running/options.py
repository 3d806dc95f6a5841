"""The options of `run`. --help imports this module, so it must not import NumPy."""

from dataclasses import dataclass

from caffe_cli.inputs.options import InputOptions


@dataclass(frozen=True)
class RunOptions:
    inputs: InputOptions
    weights: str | None
    output: str | None
    blobs: tuple[str, ...]
    labels: str | None
    top: int | None
    threshold: float
    draw: str | None
    json_path: str | None

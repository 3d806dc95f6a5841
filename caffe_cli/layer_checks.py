"""Everything that `test-layer` finds out about one layer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import caffe
from caffe_cli import gradient_check
from caffe_cli.lone_layer import lone_net
from caffe_cli.options import Request
from caffe_cli.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_cli.rows import Row
from caffe_cli.timing import measure
from caffe_core import Array, Shape
from caffe_prototxt.errors import located
from caffe_prototxt.schema import LayerParameter

# Relative L2 errors against float64.
TOLERANCES = {"fp32": 2e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2, "fp64": 1e-12}
_TIMING_SECONDS = 0.05


@dataclass(frozen=True)
class Subject:
    source: str
    spec: LayerParameter
    bottoms: Sequence[Shape]


@dataclass(frozen=True)
class Check:
    """The worst of several errors, and what it was the error of."""

    part: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class Findings:
    """A check is None where it does not apply."""

    subject: Subject
    tops: list[Shape]
    row: Row | None  # An Input has none.
    checks: dict[str, Check | None]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values() if check)


def examine(subject: Subject, request: Request) -> Findings:
    tolerance = TOLERANCES[request.precision]
    plain = _Trial(subject, request, "fp64", tuned=False)
    gradient = _worst(plain.gradient_errors(), plain.node.layer.gradient_tolerance)
    fast = _Trial(subject, request, request.precision, tuned=True)
    checks = {"gradient": gradient, "kernel": _worst(fast.errors_against(plain), tolerance), "gpu": None}
    if request.gpu is not None:
        with _on_cpu():
            judge = _Trial(subject, request, "fp64", tuned=False)
        errors = fast.errors_against(judge)
        errors |= {f"plain {part}": error for part, error in plain.errors_against(judge).items()}
        checks["gpu"] = _worst(errors, tolerance)
    row = next((row for row in measure(fast.net, seconds=_TIMING_SECONDS).rows if row.layers), None)
    return Findings(subject, [blob.shape for blob in fast.top], row, checks)


class _Trial:
    """The layer, run once on the current device. Every trial of a subject draws the same random values."""

    def __init__(self, subject: Subject, request: Request, precision: str, tuned: bool) -> None:
        caffe.set_random_seed(request.seed)
        self.rng, spec = np.random.default_rng(request.seed), subject.spec
        options = {"precision": precision, "tuned": tuned, "debug": request.debug, "source": subject.source}
        self.net = net = caffe.Net(lone_net(spec, subject.bottoms), spec.phase, **options)  # type: ignore[arg-type]
        self.node = net.graph.nodes[-1]
        self.bottom, self.top = (
            [net.blobs[value.name] for value in side] for side in (self.node.bottoms, self.node.tops)
        )
        randomize_params(net, self.rng, only_zeros=False)
        randomize_inputs(net, self.rng)
        net.forward()
        randomize_output_diffs(net, self.rng)
        net.backward()
        layer = self.node.layer
        results = {f"top {index}": blob.cpu_data() for index, blob in enumerate(self.top)}
        results |= {f"bottom {index}'s diff": blob.cpu_diff() for index, blob in enumerate(self.bottom)}
        for index, blob in enumerate(layer.blobs):
            results[f"parameter {index}'s diff"] = blob.cpu_diff()
            if blob in layer.written_blobs():
                results[f"parameter {index}"] = blob.cpu_data()
        self.results = {part: array.copy() for part, array in results.items()}

    def gradient_errors(self) -> dict[str, float]:
        layer = self.node.layer
        with located(f"{self.net.source}: {layer}"), layer.device.active():
            return gradient_check.gradient_errors(layer, self.bottom, self.top, self.node.propagate_down, self.rng)

    def errors_against(self, judge: "_Trial") -> dict[str, float]:
        return {part: relative_error(self.results[part], expected) for part, expected in judge.results.items()}


def relative_error(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return math.inf
    return float(np.linalg.norm((found - expected).ravel()) / (np.linalg.norm(expected.ravel()) or 1))


def _worst(errors: Mapping[str, float], tolerance: float) -> Check | None:
    checks = [Check(part, math.inf if math.isnan(error) else error, tolerance) for part, error in errors.items()]
    return max(checks, key=lambda check: check.error, default=None)


@contextmanager
def _on_cpu() -> Iterator[None]:
    caffe.set_mode_cpu()
    try:
        yield
    finally:
        caffe.set_mode_gpu()

"""Checking one layer: its gradients, its kernel against the plain layer, and the GPU against the CPU."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

import caffe
from caffe_cli.checking import Check, worst
from caffe_cli.checking.gradient_check import gradient_checks
from caffe_cli.checking.python_layers.gradients import GradientCheck
from caffe_cli.checking.python_layers.harness import Harness, Range
from caffe_cli.checking.subjects import Subject
from caffe_cli.inputs.differences import Element, difference
from caffe_cli.nets.lone_layer import lone_net
from caffe_cli.nets.model import Model
from caffe_cli.nets.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_cli.options import Request
from caffe_cli.timing.measuring import measure
from caffe_cli.timing.rows import Row
from caffe_core import Shape
from caffe_layers import Layer
from caffe_prototxt.errors import CaffeError, located

# Relative L2 errors against float64.
TOLERANCES = {"fp32": 2e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2, "fp64": 1e-12}
_ROUNDINGS = 8  # A kernel may lose this many times as much to rounding as the plain layer does.
_TIMING_SECONDS = 0.05


@dataclass(frozen=True)
class LayerResult:
    """An entry of `checks` is None if that check does not apply."""

    subject: Subject
    tops: list[Shape]
    row: Row | None  # its timing; an Input has none
    checks: dict[str, Check | None]
    ranges: Sequence[Range] = ()  # of the values on which a Python layer was checked

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values() if check)


def examine(subject: Subject, request: Request) -> LayerResult:
    if not all(map(math.prod, subject.bottoms)):  # A Filter or a detector before it left nothing.
        return LayerResult(subject, [], None, dict.fromkeys(("gradient", "kernel", "gpu")))
    with np.errstate(all="ignore"):  # The checks report NaN and infinities themselves.
        return (_examine_python if subject.spec.type == "Python" else _examine_built_in)(subject, request)


def _examine_built_in(subject: Subject, request: Request) -> LayerResult:
    plain = _Run(subject, request, "fp64", tuned=False)
    gradient = worst(plain.gradient_checks())
    fast = _Run(subject, request, request.precision, tuned=True)
    tolerances = dict.fromkeys(plain.results, TOLERANCES[request.precision])
    if subject.values is not None and not all(check.passed for check in fast.against(plain, tolerances)):
        # Real values can cancel, as in a saturated Softmax, and then no kernel can do better than the plain layer.
        for check in _Run(subject, request, request.precision, tuned=False).against(plain, tolerances):
            tolerances[check.part] += _ROUNDINGS * check.error
    checks = {"gradient": gradient, "kernel": worst(fast.against(plain, tolerances)), "gpu": None}
    if request.gpu is not None:
        with _on_cpu():
            reference = _Run(subject, request, "fp64", tuned=False)
        plains = (replace(check, part=f"plain {check.part}") for check in plain.against(reference, tolerances))
        checks["gpu"] = worst([*fast.against(reference, tolerances), *plains])
    return LayerResult(subject, [blob.shape for blob in fast.top], _timed(fast.net), checks)


def _examine_python(subject: Subject, request: Request) -> LayerResult:
    """A Python layer has no kernel and always runs on the host, so only its gradients are checked."""

    def checked(precision: str) -> tuple[GradientCheck, Check | None]:
        check = GradientCheck(Harness(_net(subject, request, precision, tuned=False), request.seed), subject)
        with _running(subject, check.harness.layer):
            return check, check.run()

    with redirect_stdout(io.StringIO()):  # The layer runs hundreds of times, and may print each time.
        try:
            check, gradient = checked("fp64")
        except CaffeError:  # Compiled code in it may take only float32.
            check, gradient = checked("fp32")
        harness = Harness(net := _net(subject, request, request.precision, tuned=True), request.seed)
        for value, needed in zip(harness.node.bottoms, check.propagate_down, strict=True):
            value.needs_diff = needed
        with _running(subject, harness.layer):
            if subject.values is None:
                harness.prepare(check.main_range, check.integers)
            else:
                harness.load(subject.values, subject.params)
        row = _timed(net)
    checks = {"gradient": gradient, "kernel": None, "gpu": None}
    return LayerResult(subject, [blob.shape for blob in harness.top], row, checks, check.ranges)


def _net(subject: Subject, request: Request, precision: str, tuned: bool) -> caffe.Net:
    caffe.set_random_seed(request.seed)
    definition = lone_net(subject.spec, subject.bottoms)
    definition.state.phase = subject.spec.phase
    allowed = subject.spec.propagate_down or [True] * len(subject.bottoms)
    definition.force_backward = all(allowed)  # It would override propagate_down.
    gradients = caffe.Gradients(from_outputs=True, of_inputs=frozenset(compress(definition.layer[-1].bottom, allowed)))
    return Model(subject.source, definition).net(request, precision=precision, tuned=tuned, gradients=gradients)


@contextmanager
def _running(subject: Subject, layer: Layer) -> Iterator[None]:
    with located(f"{subject.source}: {layer}"), layer.device.active():
        yield


def _timed(net: caffe.Net) -> Row | None:
    return next((row for row in measure(net, seconds=_TIMING_SECONDS).rows if row.layers), None)


class _Run:
    """One forward and backward pass of the layer on the current device. Every run gets the same values."""

    def __init__(self, subject: Subject, request: Request, precision: str, tuned: bool) -> None:
        self.rng, self.subject = np.random.default_rng(request.seed), subject
        self.net = net = _net(subject, request, precision, tuned)
        self.node = net.graph.nodes[-1]
        self.bottom = [net.blobs[value.name] for value in self.node.bottoms]
        self.top = [net.blobs[value.name] for value in self.node.tops]
        layer = self.node.layer
        if subject.values is None:
            randomize_params(net, self.rng, only_zeros=False)
        if not subject.values:
            randomize_inputs(net, self.rng)
        for blob, values in zip([*self.bottom, *layer.blobs], [*(subject.values or ()), *subject.params], strict=False):
            blob.data[...] = values
        net.forward()
        randomize_output_diffs(net, self.rng)
        net.backward()
        results = {f"top {index}": blob.cpu_data() for index, blob in enumerate(self.top)}
        results |= {f"bottom {index}'s diff": blob.cpu_diff() for index, blob in enumerate(self.bottom)}
        for index, blob in enumerate(layer.blobs):
            results[f"parameter {index}'s diff"] = blob.cpu_diff()
            if blob in layer.written_blobs():
                results[f"parameter {index}"] = blob.cpu_data()
        self.results = {part: array.copy() for part, array in results.items()}

    def gradient_checks(self) -> list[Check]:
        layer, real = self.node.layer, self.subject.values is not None
        with _running(self.subject, layer):
            return gradient_checks(layer, self.bottom, self.top, self.node.propagate_down, self.rng, real)

    def against(self, reference: "_Run", tolerances: Mapping[str, float]) -> Iterator[Check]:
        for part, expected in reference.results.items():
            if (found := self.results[part]).shape != expected.shape:
                yield Check(part, math.inf, tolerances[part])
                continue
            error, element, not_finite = difference([(found, expected)], expected.shape)
            if not_finite and self.subject.values is None:  # Random values are chosen to give finite results.
                at = int(np.isfinite(found).argmin())
                error, element = math.inf, Element.at(at, found.shape, found.flat[at], expected.flat[at])
            yield Check(part, error, tolerances[part], worst=element)


@contextmanager
def _on_cpu() -> Iterator[None]:
    caffe.set_mode_cpu()
    try:
        yield
    finally:
        caffe.set_mode_gpu()

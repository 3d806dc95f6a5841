"""Measuring a net: its whole passes, and each of its steps in separate runs."""

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from caffe import Net
from caffe.host import HostStage
from caffe.plan import Plan
from caffe.plan.bind import BoundStep
from caffe_core import CPU, Blob, Device, Shape, Timer
from caffe_core.blob import Part
from caffe_core.progress import report_progress

Samples = list[float]  # milliseconds

SECONDS = 3.0  # of sampling, unless a number of iterations is given
FEWEST_ITERATIONS, MOST_ITERATIONS = 3, 1000
_WARM_UP_SHARE = 0.1
_GPU_QUEUE = 10  # iterations sent ahead, so that the GPU does not wait for Python between them
_COPY_SAMPLES = 9


@dataclass
class Row:
    """One step. A copy or a change of layout has no layers."""

    layers: list[str]
    types: list[str]
    kernel: str
    blob: str | None  # its first top
    shape: Shape | None
    macs: int
    bytes: int  # that forward must read and write
    forward: Samples = field(default_factory=list)
    backward: Samples = field(default_factory=list)


@dataclass
class Timing:
    first_run_ms: float = 0  # with planning, compiling and tuning
    forward: Samples = field(default_factory=list)
    backward: Samples = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    inputs_to_gpu: Samples = field(default_factory=list)
    outputs_to_host: Samples = field(default_factory=list)

    @property
    def total(self) -> Samples:
        return [sum(pair) for pair in zip(self.forward, self.backward, strict=True)] if self.backward else self.forward


def measure(net: Net, iterations: int | None = None, seconds: float = SECONDS) -> Timing:
    """Backward is timed too if any layer needs it."""
    runner, timing = Runner(net), Timing()
    report_progress("Running the net for the first time")
    with Timer(CPU) as first_run:
        runner.first_run()
    timing.first_run_ms = first_run.milliseconds()

    with runner.device.active():
        report_progress("Warming up")
        iteration_seconds = runner.warm_up(seconds * _WARM_UP_SHARE if iterations is None else 0.05)
        queue = _GPU_QUEUE if runner.device.is_gpu else 1
        affordable = seconds / iteration_seconds * queue / (queue + 1)
        count = iterations or int(min(max(affordable, FEWEST_ITERATIONS), MOST_ITERATIONS))
        while (done := len(timing.forward)) < count:
            report_progress(f"Timing iteration {done + 1} of {count}")
            # The two kinds of run take turns, so that both meet the same noise.
            for forward, backward in [runner.iterate() for _ in range(min(queue, count - done))]:
                timing.forward.append(forward.milliseconds())
                timing.backward += [backward.milliseconds()] if runner.has_backward else []
            runner.profile()
        timing.rows = list(runner.rows.values())
        if runner.device.is_gpu:
            timing.inputs_to_gpu = _copy_times([net.blobs[name] for name in net.inputs], CPU, runner.device)
            timing.outputs_to_host = _copy_times([net.blobs[name] for name in net.outputs], runner.device, CPU)
    return timing


class Runner:
    """Runs the stages that `net.forward` and `net.backward` run, and leaves the results on the device."""

    def __init__(self, net: Net) -> None:
        self.passes, self.settings, self.last = net.passes, net.settings, len(net.layers) - 1
        self.device, self.has_backward = self.settings.device, any(node.backward for node in net.graph.nodes)
        self.rows: dict[Hashable, Row] = {}

    def first_run(self) -> None:
        """A whole pass, which brings the blobs to the device and checks their values."""
        self.passes.forward(0, self.last, self.settings)
        self.passes.backward(0, self.last, self.settings)

    def warm_up(self, seconds: float) -> float:
        """Returns the seconds of one iteration."""
        end, shortest = time.perf_counter() + seconds, math.inf
        while shortest == math.inf or time.perf_counter() < end:
            with Timer(CPU) as timer:
                self.iterate()
                self.device.synchronize()
            shortest = min(shortest, timer.seconds())
        if self.device.is_gpu:  # The first run of a timed program is not yet a graph.
            self.profile()
            self.rows.clear()
        return shortest

    def iterate(self) -> tuple[Timer, Timer]:
        forward, backward, stages = Timer(self.device), Timer(self.device), []
        with forward:
            for stage in self.passes.planner.stages(0, self.last, self.settings):
                stage.run("data")
                stages.append(stage)
        if self.has_backward:
            with backward:
                for stage in reversed(stages):
                    if stage.has_backward:
                        stage.run("diff")
        return forward, backward

    def profile(self) -> None:
        stages = []
        for stage in self.passes.planner.stages(0, self.last, self.settings):
            self._profile(stage, "data")
            stages.append(stage)
        for stage in reversed(stages):
            if stage.has_backward:
                self._profile(stage, "diff")

    def _profile(self, stage: Plan | HostStage, part: Part) -> None:
        milliseconds = stage.run_timed(part)
        for bound in stage.steps:
            step = bound.step
            # Data of changing shape brings new plans, whose steps are still the same rows.
            key = step.nodes or (bound.kernel, step.bottoms[0].name, step.bottoms[0].producer)
            if key not in self.rows:
                self.rows[key] = _describe(bound, stage)
            if part == "data" or step.backward:
                row = self.rows[key]
                (row.forward if part == "data" else row.backward).append(milliseconds.get(bound, 0.0))


def _describe(bound: BoundStep, stage: Plan | HostStage) -> Row:
    step, shapes = bound.step, stage.shapes
    layers = [node.layer for node in step.nodes]
    elements = sum(math.prod(shapes[value]) for value in step.bottoms + step.tops)
    elements += sum(blob.count for layer in layers for blob in layer.blobs)
    return Row(
        layers=[layer.name for layer in layers],
        types=[layer.type for layer in layers],
        kernel=bound.kernel,
        blob=step.tops[0].name if step.tops else None,
        shape=shapes[step.tops[0]] if step.tops else None,
        macs=sum(node.layer.macs([shapes[value] for value in node.bottoms]) for node in step.nodes),
        bytes=0 if bound.kernel == "alias" else elements * stage.dtype.itemsize,
    )


def _copy_times(blobs: list[Blob], source: Device, target: Device) -> Samples:
    samples = []
    for _ in range(_COPY_SAMPLES):
        for blob in blobs:
            blob.mutable_view("data", source)
        with Timer(CPU) as timer:
            for blob in blobs:
                blob.view("data", target)
        samples.append(timer.milliseconds())
    return samples

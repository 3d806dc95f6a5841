"""Timing a net. Passes and steps are timed in separate runs, so that the steps' timers do not inflate the total."""

import statistics
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from caffe import TEST, Net
from caffe.plan import Plan
from caffe.plan.bind import BoundStep
from caffe_cli.nets.lone_layer import input_layer
from caffe_cli.timing.cold_cache import ColdCache
from caffe_cli.timing.disturbances import Disturbances, Monitor
from caffe_cli.timing.rows import Row, Stage, step_row, transfer_row
from caffe_cli.timing.samples import BLOCKS, Samples, margin
from caffe_core import CPU, Blob, Device, Head, Timer
from caffe_core.blob import Part
from caffe_core.progress import report_progress
from caffe_prototxt.schema import NetParameter

SECONDS = 5.0  # of sampling at most, unless a number of iterations is given
FEWEST_ITERATIONS, MOST_ITERATIONS = 3, 1000
TARGET_MARGIN = 0.01  # Sampling stops once the median is known to ±1%.
_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.1, 0.3  # Warm up for a tenth of the time limit, but at most 0.3 seconds.
_SHORTEST_SHARE = 0.2  # Sample for at least a fifth of the time limit: a noisy machine can be quiet for a moment.
_TINY_LAYERS = 200
_GPU_QUEUE = 10  # iterations sent ahead, so that the GPU does not wait for Python between them
_COPY_SAMPLES = 9


@dataclass
class Timing:
    cold: bool = False
    compile_ms: float = 0  # with planning, tuning and packing the weights
    first_pass_ms: float = 0
    warm_up_ms: float = 0
    forward: Samples = field(default_factory=list)
    backward: Samples = field(default_factory=list)
    issuing: Samples = field(default_factory=list)  # the time that Python takes to queue an iteration on the GPU
    rows: list[Row] = field(default_factory=list)
    transfers: list[Row] = field(default_factory=list)  # of the inputs and outputs, which no iteration includes
    buffer_bytes: int = 0
    disturbances: Disturbances = field(default_factory=Disturbances)

    @property
    def total(self) -> Samples:
        return [sum(pair) for pair in zip(self.forward, self.backward, strict=True)] if self.backward else self.forward

    @property
    def settled(self) -> bool:
        return len(self.forward) >= BLOCKS and (margin(self.total) or 0) <= TARGET_MARGIN


def measure(net: Net, iterations: int | None = None, seconds: float = SECONDS, cold: bool = False) -> Timing:
    """Time forward, and backward if any layer needs it. With `cold`, the caches are flushed before each timing."""
    runner, timing = Runner(net, cold), Timing(cold)
    with Timer(CPU) as compiling:
        runner.compile()
    report_progress("Running the net for the first time")
    with Timer(CPU) as first_pass:
        runner.first_run()
        runner.device.synchronize()
    with runner.device.active():
        report_progress("Warming up")
        with Timer(CPU) as warm_up:
            runner.warm_up(min(seconds * _WARM_UP_SHARE, _LONGEST_WARM_UP) if iterations is None else 0.05)
        _sample(runner, timing, iterations, seconds)
        if runner.device.is_gpu:
            timing.transfers = [_transfer(name, net.blobs[name], CPU, runner.device) for name in net.inputs]
            timing.transfers += [_transfer(name, net.blobs[name], runner.device, CPU) for name in net.outputs]
    timing.compile_ms = compiling.milliseconds()
    timing.first_pass_ms = first_pass.milliseconds()
    timing.warm_up_ms = warm_up.milliseconds()
    timing.rows, timing.buffer_bytes = list(runner.rows.values()), runner.buffer_bytes()
    return timing


def launch_overheads(seconds: float) -> dict[str, float]:
    """The cost of a kernel launch, and what a row's timer adds to it, from a chain of layers with almost no work."""
    definition = NetParameter(layer=[input_layer("input", ["x"], [(1, 4)])])
    for index in range(_TINY_LAYERS):
        definition.layer.add(name=str(index), type="ReLU", bottom=["x"], top=["x"])
    timing = measure(Net(definition, TEST, fuse=False), seconds=seconds)
    launch = statistics.median(timing.total) / sum(row.launches for row in timing.rows)
    timed = statistics.median(statistics.median(row.forward) for row in timing.rows)
    return {"launch_ms": launch, "timer_ms": max(timed - launch, 0)}


def _sample(runner: "Runner", timing: Timing, iterations: int | None, seconds: float) -> None:
    """Alternate between timing whole passes and timing steps, so that both see the same noise."""
    queue, count = _GPU_QUEUE if runner.device.is_gpu else 1, iterations or MOST_ITERATIONS
    start, next_check = time.perf_counter(), seconds * _SHORTEST_SHARE
    with Monitor(runner.device) as monitor:
        while (done := len(timing.forward)) < count:
            report_progress(f"Timing iteration {done + 1}" + (f" of {count}" if iterations else ""))
            with Timer(CPU) as issuing:
                queued = [runner.iterate() for _ in range(min(queue, count - done))]
            monitor.poll()
            if runner.device.is_gpu:
                timing.issuing.append(issuing.milliseconds() / len(queued))
            timing.forward += [forward.milliseconds() for forward, _ in queued]
            timing.backward += [backward.milliseconds() for _, backward in queued if runner.has_backward]
            runner.profile()
            elapsed = time.perf_counter() - start
            if iterations is None and elapsed >= next_check and len(timing.forward) >= FEWEST_ITERATIONS:
                if elapsed >= seconds or timing.settled:
                    break
                next_check = min(1.25 * elapsed, seconds)  # Frequent checks would stop at a lucky moment.
    timing.disturbances = monitor.found


class Runner:
    """Runs the stages that `net.forward` and `net.backward` run, and leaves the results on the device."""

    def __init__(self, net: Net, cold: bool = False) -> None:
        self.passes, self.settings, self.device = net.passes, net.settings, net.settings.device
        self.last = len(net.layers) - 1
        self.has_backward = any(node.backward for node in net.graph.nodes)
        self.rows: dict[Hashable, Row] = {}
        self._names = {blob: name for name, blob in net.blobs.items()}
        self._cold = ColdCache(self.device, self.settings.debug) if cold else None
        self._stages: list[Stage] = []  # of the last iteration

    def compile(self) -> None:
        """Make the plans for the shapes that the definition gives."""
        self.passes.forward(0, -1, self.settings)  # A pass over no layers moves them all to the device.
        with self.device.active():
            self._stages = list(self.passes.planner.stages(0, self.last, self.settings))

    def first_run(self) -> None:
        """A whole pass, which brings the blobs to the device and checks their values."""
        self.passes.forward(0, self.last, self.settings)
        self.passes.backward(0, self.last, self.settings)

    def warm_up(self, seconds: float) -> None:
        self.repeat(seconds)
        if self.device.is_gpu:  # A timed program becomes a CUDA graph only after its first run.
            self.profile()
            self.rows.clear()

    def repeat(self, seconds: float) -> None:
        """Run untimed iterations for this long, and at least one."""
        end = time.perf_counter() + seconds
        self.iterate()
        while time.perf_counter() < end:
            self.iterate()
            self.device.synchronize()

    def iterate(self) -> tuple[Timer, Timer]:
        """Run one iteration, and return the timers of its forward and backward passes."""
        if self._cold:
            self._cold.evict()
        return self._run_stages(lambda stage, part: stage.run(part))

    def profile(self) -> tuple[Timer, Timer]:
        """An iteration that adds a sample to each row. Its passes' timers include what the rows' timers cost."""
        return self._run_stages(self._profile)

    def buffer_bytes(self) -> int:
        """The memory of the plans, and of the net's blobs between them."""
        boundary = {
            (blob, part)
            for stage in self._stages
            for side in (stage.reads, stage.writes)
            for part, blobs in side.items()
            for blob in blobs
            if part == "data" or stage.has_backward
        }
        plans = [stage for stage in self._stages if isinstance(stage, Plan)]
        return sum(plan.nbytes for plan in plans) + sum(blob.nbytes for blob, _ in boundary)

    def _run_stages(self, run: Callable[[Stage, Part], None]) -> tuple[Timer, Timer]:
        forward, backward, self._stages = Timer(self.device), Timer(self.device), []
        with forward:
            for stage in self.passes.planner.stages(0, self.last, self.settings):
                run(stage, "data")
                self._stages.append(stage)
        if self.has_backward:
            with backward:
                for stage in reversed(self._stages):
                    if stage.has_backward:
                        run(stage, "diff")
        return forward, backward

    def _profile(self, stage: Stage, part: Part) -> None:
        if self.device.is_gpu and isinstance(stage, Plan):
            self._profile_uploads(stage, part)
        milliseconds = self._cold.run_timed(stage, part) if self._cold else stage.run_timed(part)
        for bound in stage.steps:
            step = bound.step
            key = _row_key(bound)
            if key not in self.rows:
                self.rows[key] = step_row(bound, stage)
            if part == "data" or step.backward:
                row = self.rows[key]
                (row.forward if part == "data" else row.backward).append(milliseconds.get(bound, 0.0))

    def _profile_uploads(self, plan: Plan, part: Part) -> None:
        """Time the upload of blobs that a host layer wrote. The plan would copy them before its own timers start."""
        for blob in plan.reads[part]:
            if blob.memory[part].head is Head.HEAD_AT_CPU:
                name = self._names[blob]
                row = self.rows.setdefault((name, plan.nodes[0].index), transfer_row(name, blob, self.device))
                if part == "data":
                    row.bytes = blob.nbytes
                else:
                    row.backward_bytes = blob.nbytes
                (row.forward if part == "data" else row.backward).append(_fetch_ms(blob, part, self.device))


def _row_key(bound: BoundStep) -> Hashable:
    """The same for a step in any plan or build of the net. Data of changing shape brings new plans."""
    if bound.step.nodes:
        return tuple(node.index for node in bound.step.nodes)
    value = bound.step.bottoms[0].value
    return bound.kernel, bound.step.tops[0].name, value and (value.name, value.producer and value.producer.index)


def _transfer(name: str, blob: Blob, source: Device, target: Device) -> Row:
    row = transfer_row(name, blob, target)
    row.bytes = blob.nbytes
    for _ in range(_COPY_SAMPLES):
        blob.mutable_view("data", source)
        row.forward.append(_fetch_ms(blob, "data", target))
    return row


def _fetch_ms(blob: Blob, part: Part, target: Device) -> float:
    with Timer(CPU) as timer:
        blob.memory[part].on(target)
    return timer.milliseconds()

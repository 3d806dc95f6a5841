"""A run of layers, planned for fixed shapes and ready to replay."""

import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from caffe.graph import Node, Shapes, Value
from caffe.plan.allocate import KernelMemory, Pool, allocate
from caffe.plan.bind import BoundStep, Emitter
from caffe.plan.blob_access import blob_access
from caffe.plan.buffers import View
from caffe.plan.fuse import fuse
from caffe.plan.fuse_backward import fuse_backward
from caffe.plan.layouts import choose_layouts
from caffe.plan.lower import exports_of, imports_of, lower
from caffe.plan.schedule import Schedule, concat_slots
from caffe.plan.settings import Settings
from caffe.plan.steps import Step
from caffe_core import Blob
from caffe_core.blob import Part
from caffe_core.precision import PRECISIONS, NumberType
from caffe_core.progress import report_progress
from caffe_core.threads import blas_on_one_thread
from caffe_kernels import backend_for
from caffe_kernels.backend import Context, Program, Task
from caffe_prototxt.errors import located

Phase = Literal["prepare", "forward", "backward"]
_PHASES: dict[Part, Phase] = {"data": "forward", "diff": "backward"}
_MOST_PACKINGS_FROM_HOST = 3


class Plan:
    """A pass copies its inputs out of the net's blobs and its results into them. All other memory is the plan's own."""

    def __init__(
        self,
        nodes: Sequence[Node],
        shapes: Shapes,
        blobs: Mapping[str, Blob],
        kept: Collection[Value],
        settings: Settings,
        weights_change: bool,
    ) -> None:
        """`kept` values stay readable after a pass. With `weights_change`, each pass packs the weights anew."""
        self.nodes, self.shapes, self.settings, self.device = nodes, shapes, settings, settings.device
        self.imports, self.exports = imports_of(nodes), exports_of(nodes)
        self.has_backward = any(node.backward for node in nodes)
        self._backend, precision = backend_for(self.device), PRECISIONS[settings.precision]
        self.dtype = precision.blobs

        steps = lower(nodes, shapes, blobs, kept, self._backend if settings.uses_kernels else None)
        steps = choose_layouts(fuse(steps, self._backend) if settings.fuse else steps, precision)
        slots = concat_slots(steps) if settings.fuse else {}
        if settings.fuse:
            fuse_backward(steps, slots)
        schedule = Schedule(steps, slots)
        self._bind(schedule, weights_change)
        self.stored = {part: _readable(part, views.values()) for part, views in schedule.views.items()}
        self._dtypes = {tensor.value: tensor.dtype for tensor in schedule.views["data"]}

        self.reads, self.writes, self.hidden, self._updated, touched = blob_access(nodes, blobs)
        self.hidden_values = {part: set(hidden.values()) for part, hidden in self.hidden.items()}
        self._bound_to = [(blob, blob.memory, blob.shape) for blob in touched]
        self._params = [blob for node in nodes for blob in node.layer.blobs]
        self._waits = any(step.op is None and step.nodes[0].layer.waits for step in steps)
        self._limits_blas = not self.device.is_gpu and _kernels_dominate(steps, shapes, settings.threads)
        self._weights_version, self._preparations = -1, 0
        self._programs: dict[tuple[Phase, bool], Program] = {}

    def _bind(self, schedule: Schedule, weights_change: bool) -> None:
        """Allocate the buffers and make the launches."""
        pool, memory = Pool(self.device), KernelMemory(self.device)
        context = Context(self.device, self._backend, memory, self.settings.precision, repacks=weights_change)
        emitter, bound = Emitter(schedule, context, self.settings.uses_kernels), dict[Step, BoundStep]()
        for (step, part), spare in zip(schedule.turns, allocate(schedule, pool), strict=True):
            if step.nodes:
                report_progress(f"Planning {step.nodes[0].layer}")
            memory.begin_turn(spare)
            with located(step.label):
                if part == "data":
                    bound[step] = emitter.forward(step)
                else:
                    bound[step].backward = emitter.backward(step)
        self.steps, self._borrowed = list(bound.values()), context.borrowed
        self.nbytes = pool.total_bytes + memory.pool.total_bytes
        for each in self.steps if weights_change else ():
            each.prepare, each.forward = [], each.prepare + each.forward

    def dtype_of(self, value: Value) -> NumberType:
        """The number type in which a pass holds the value."""
        return self._dtypes.get(value, self.dtype)

    def is_still_bound(self) -> bool:
        """Whether the net's blobs that backward touches have the shapes and the memory that they had."""
        return all(blob.memory is memory and blob.shape == shape for blob, memory, shape in self._bound_to)

    def stop_borrowing(self, weights_version: int) -> bool:
        """Whether the plan must be made anew, because weights that it packs from host memory are on the GPU now.

        Packing from the host is slow, so weights that keep changing are moved to the GPU here.
        """
        if weights_version == self._weights_version:
            return False
        for memory in self._borrowed if self._preparations >= _MOST_PACKINGS_FROM_HOST else ():
            memory.on(self.device)
        return not all(memory.can_be_borrowed for memory in self._borrowed)

    def prepare(self, weights_version: int) -> None:
        """Pack the weights for the kernels, unless this version of them is packed already."""
        if weights_version != self._weights_version:
            for memory in (blob.memory["data"] for blob in self._params):
                if memory not in self._borrowed:
                    memory.on(self.device)
            self._program("prepare", False).run()
            if self._borrowed:
                self.device.synchronize()  # From here on the user may write the host's memory again.
            self._weights_version, self._preparations = weights_version, self._preparations + 1

    def run(self, part: Part) -> None:
        """A forward pass computes the data, and a backward pass the diffs."""
        self._run(self._program(_PHASES[part], False), part)

    def run_timed(self, part: Part) -> dict[BoundStep, float]:
        """As `run`, with the milliseconds of each step that has work to do."""
        self._run(program := self._program(_PHASES[part], True), part)
        return dict(zip(self._working(_PHASES[part]), program.task_milliseconds(), strict=True))

    def _run(self, program: Program, part: Part) -> None:
        self._sync(part)
        with blas_on_one_thread() if self._limits_blas else contextlib.nullcontext():
            program.run()

    def _sync(self, part: Part) -> None:
        """Programs hold bare pointers, so tell the net's memory what is about to happen to it."""
        for blob in self.reads[part]:
            blob.memory[part].on(self.device)
        for blob in self.writes[part]:
            blob.memory[part].overwritten_on(self.device)
        for blob in self._updated[part]:
            blob.memory[part].mutable_on(self.device)

    def _program(self, phase: Phase, timed: bool) -> Program:
        if (phase, timed) not in self._programs:
            tasks = [Task(bound.step.label, getattr(bound, phase)) for bound in self._working(phase)]
            self._programs[phase, timed] = self._backend.program(tasks, timed, self.settings.debug or self._waits)
        return self._programs[phase, timed]

    def _working(self, phase: Phase) -> list[BoundStep]:
        return [bound for bound in self.steps[:: -1 if phase == "backward" else 1] if getattr(bound, phase)]


def _readable(part: Part, views: Collection[View]) -> dict[Value, View]:
    """The values that are still whole after a pass. Only a kept tensor's diff is sure to be the true one."""
    lasting = (view for view in views if view.tensor.is_kept or (part == "data" and view.buffer.end == math.inf))
    return {view.tensor.value: view for view in lasting if view.tensor.value}


def _kernels_dominate(steps: Sequence[Step], shapes: Shapes, threads: int) -> bool:
    """Whether the plain layers have so few matrix products that BLAS should do them on one thread.

    After a product, BLAS's other threads spin for a long time, which about halves the kernels' speed.
    """

    def macs(plain: bool) -> int:
        nodes = (node for step in steps if (step.op is None) == plain for node in step.nodes)
        return sum(node.layer.macs([shapes[value] for value in node.bottoms]) for node in nodes)

    return 0 < macs(plain=True) * threads < macs(plain=False)

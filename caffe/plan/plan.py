"""A run of layers, planned for fixed shapes and ready to replay."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from caffe.graph import Node, Shapes, Value
from caffe.graph.aliases import is_alias
from caffe.plan.bind import Binding, BoundStep
from caffe.plan.fuse import fuse
from caffe.plan.layouts import place
from caffe.plan.settings import Settings
from caffe.plan.steps import Step, lower
from caffe_core import Blob, SyncedMemory
from caffe_core.blob import Part
from caffe_core.threads import blas_on_one_thread
from caffe_kernels import backend_for
from caffe_kernels.backend import Program, Task

Phase = Literal["prepare", "forward", "backward"]
_PHASES: dict[Part, Phase] = {"data": "forward", "diff": "backward"}
_OFTEN = 3  # versions of the weights


def imports_of(nodes: Sequence[Node]) -> list[Value]:
    """What the nodes read that none of them makes."""
    inside = set(nodes)
    return [value for node in nodes for value in node.bottoms if value.producer not in inside]


class Plan:
    """It copies what it needs out of the net's blobs and its results into them. All else is its own."""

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
        inside, made = set(nodes), [value for node in nodes for value in node.tops]
        self.imports, self.exports = (imports_of(nodes), [value for value in made if value.consumer not in inside])
        ports_in, ports_out = (
            {value: Value(value.name) for value in values} for values in (self.imports, self.exports)
        )
        ports = ports_in | ports_out
        shapes.update((port, shapes[value]) for value, port in ports.items())

        steps = lower(nodes, shapes, settings.uses_kernels)
        if settings.fuse:
            steps = fuse(steps, shapes, kept, backend_for(self.device))
        steps = place(steps, shapes, ports_in, ports_out, narrows=settings.precision == "bf16")
        port_blobs = {port: blobs[port.name] for port in ports.values()}
        binding = Binding(steps, shapes, port_blobs, {*kept, *ports}, settings, weights_change)
        self.steps, self.stored, self.nbytes = binding.steps, binding.tensors, binding.buffers.total_bytes
        self.dtype, self._backend = binding.dtype, binding.backend
        self.narrow = {top for step in steps if step.narrow for top in step.tops}
        if weights_change:
            for bound in self.steps:
                bound.prepare, bound.forward = [], bound.prepare + bound.forward

        # The net's blobs that each direction reads, writes, and leaves to be filled if anyone looks.
        seeded = [value for value in self.exports if value.producer and value.producer.backward]
        self.reads: dict[Part, list[Blob]] = {"data": _named(self.imports, blobs), "diff": _named(seeded, blobs)}
        graded = [value for value in self.imports if value.needs_diff]
        computed = [value for value in made if not is_alias(value, "data", blobs)]
        changed = {blobs[value.name].memory["data"] for value in computed}
        results = [blob for blob in _named(self.exports, blobs) if blob.memory["data"] in changed]
        self.writes: dict[Part, list[Blob]] = {"data": results, "diff": _named(graded, blobs)}
        # As in Caffe, a name shows the data of its last version and the diff of its first.
        given = _with_diff_aliases(self.exports, blobs)
        inner_diffs = [value for value in reversed(made) if value.needs_diff and value not in given]
        self.hidden: dict[Part, dict[SyncedMemory, Value]] = {
            "data": _by_memory(computed, "data", blobs, self.writes["data"]),
            "diff": _by_memory(inner_diffs, "diff", blobs, self.writes["diff"]),
        }
        self.hidden_values = {part: set(hidden.values()) for part, hidden in self.hidden.items()}

        layers = [node.layer for node in nodes]
        self.has_backward = any(node.backward for node in nodes)
        self._waits = any(step.op is None and step.nodes[0].layer.waits for step in steps)
        self._limits_blas = not self.device.is_gpu and _multiplies_little_plainly(steps, shapes, settings.threads)
        self._params = [blob for layer in layers for blob in layer.blobs]
        self._updated = {
            "data": [blob for layer in layers for blob in layer.written_blobs()],
            "diff": [blob for layer in layers for index, blob in enumerate(layer.blobs) if layer.learns(index)],
        }
        touched = (*port_blobs.values(), *self._params, *_named(inner_diffs, blobs))
        self._bound_to = [(blob, blob.memory, blob.shape) for blob in touched]
        self._weights_version, self._preparations = -1, 0
        self._borrowed = binding.context.borrowed
        self._programs: dict[tuple[Phase, bool], Program] = {}

    def is_still_bound(self) -> bool:
        """Whether the net's blobs that backward touches have the shapes and the memory that they had."""
        return all(blob.memory is memory and blob.shape == shape for blob, memory, shape in self._bound_to)

    def stop_borrowing(self, weights_version: int) -> bool:
        """True if it must be made anew: weights that it packs from the host are on the GPU now.

        They are put there if they keep changing, since packing from the host is slow.
        """
        if weights_version == self._weights_version:
            return False
        for memory in self._borrowed if self._preparations >= _OFTEN else ():
            memory.on(self.device)
        return not all(memory.can_be_borrowed for memory in self._borrowed)

    def prepare(self, weights_version: int) -> None:
        """Take in the weights, unless it already has this version of them."""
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


def _multiplies_little_plainly(steps: Sequence[Step], shapes: Shapes, threads: int) -> bool:
    """Whether one thread does the plain layers' products sooner than all do the kernels'.

    After a product, BLAS's other threads spin for a long time, which about halves the kernels' speed.
    """

    def macs(plain: bool) -> int:
        nodes = (node for step in steps if (step.op is None) == plain for node in step.nodes)
        return sum(node.layer.macs([shapes[value] for value in node.bottoms]) for node in nodes)

    return 0 < macs(plain=True) * threads < macs(plain=False)


def _named(values: Sequence[Value], blobs: Mapping[str, Blob]) -> list[Blob]:
    return [blobs[value.name] for value in values]


def _with_diff_aliases(values: Sequence[Value], blobs: Mapping[str, Blob]) -> set[Value]:
    """The values, and the bottoms before them that share their diffs."""
    found = set(values)
    for value in values:
        while value.producer and is_alias(value, "diff", blobs):
            found.add(value := value.producer.bottoms[0])
    return found


def _by_memory(
    values: Sequence[Value], part: Part, blobs: Mapping[str, Blob], written: Sequence[Blob]
) -> dict[SyncedMemory, Value]:
    """The last of the values on each memory that is not `written` anyway."""
    hidden = {blobs[value.name].memory[part]: value for value in values}
    for blob in written:
        hidden.pop(blob.memory[part], None)
    return hidden

"""Giving each step its buffers and its launches: forward in order, then backward in reverse."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np

from caffe.graph import Shapes, Value
from caffe.graph.plain import run_backward, run_forward
from caffe.plan.buffers import Buffers, Tensor
from caffe.plan.layouts import layouts_differ
from caffe.plan.settings import Settings
from caffe.plan.shortcuts import Shortcuts
from caffe.plan.steps import Move, Step
from caffe_core import Array, Blob, SyncedMemory, caffe_copy
from caffe_core.blob import PARTS, Part
from caffe_core.ops import Alias, Fusion
from caffe_core.precision import BFLOAT16, PRECISIONS
from caffe_core.progress import report_progress
from caffe_kernels import backend_for
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout
from caffe_layers import Layer
from caffe_prototxt.errors import located


@dataclass(eq=False)
class BoundStep:
    step: Step
    kernel: str
    prepare: list[Launch] = field(default_factory=list)
    forward: list[Launch] = field(default_factory=list)
    backward: list[Launch] = field(default_factory=list)
    binder: Binder | None = None


class Binding:
    """`ports` are the values that lie in the net's own blobs. Those in `lasting` must outlive the pass."""

    def __init__(
        self,
        steps: Sequence[Step],
        shapes: Shapes,
        ports: Mapping[Value, Blob],
        lasting: Container[Value],
        settings: Settings,
        repacks: bool,
    ) -> None:
        self.shapes, self.ports, self.lasting, self.settings = shapes, ports, lasting, settings
        self.device, self.dtype = settings.device, PRECISIONS[settings.precision].blobs
        self.buffers, self.backend = Buffers(self.device), backend_for(self.device)
        self.context = Context(self.device, self.backend, self.buffers, settings.precision, False, repacks)
        self.tensors: dict[Part, dict[Value, Tensor]] = {
            part: {port: Tensor(blob.memory[part], blob.shape, self.dtype, Layout.NCHW) for port, blob in ports.items()}
            for part in PARTS
        }
        self.shortcuts = Shortcuts(steps if settings.fuse else [], shapes, lasting)
        self._producers = {top: step for step in steps for top in step.tops}
        self._read_backward = self._kept_for_backward(steps)
        self.steps: list[BoundStep] = []
        read = {value for step in steps for value in step.bottoms}
        for step in steps:
            with _planning(step):
                self.steps.append(self._forward(step))
            done = [*step.bottoms, *(top for top in step.tops if top not in read)]
            self._release("data", [value for value in done if value not in self._read_backward])
            if not self._read_backward and self._is_at_a_waist():
                self.buffers.end_rest()
        if any(map(self._may_share_a_lasting_diff, steps)):
            self.buffers.retire_free()  # The next forward pass must not overwrite it.
        for bound in reversed(self.steps):
            if bound.step.backward:
                with _planning(bound.step):
                    bound.backward = self._backward(bound)
                self._release(
                    "diff", [*bound.step.tops, *filter(None, map(self.shortcuts.addends.get, bound.step.bottoms))]
                )

    def _dtype(self, value: Value) -> np.dtype[np.generic]:
        return BFLOAT16 if value in self._producers and self._producers[value].narrow else self.dtype

    def _is_at_a_waist(self) -> bool:
        """Whether all that is left to run starts from one buffer."""
        live = (tensor.memory for value, tensor in reversed(self.tensors["data"].items()) if self._is_passing(value))
        return all(memory is other for memory, other in itertools.pairwise(live))

    def _kept_for_backward(self, steps: Sequence[Step]) -> set[Value]:
        kept = {value for step in steps if step.backward for value in self._reread(step)}
        for step in reversed(steps):
            if isinstance(step.op, Alias) and kept.intersection(step.tops):
                kept.update(step.bottoms)
        return kept

    def _reread(self, step: Step) -> Sequence[Value]:
        """The values whose data the step's backward pass reads."""
        if step.op is None:
            return step.bottoms + step.tops
        bottoms, tops = step.binder.saved_for_backward(step.op, self.shortcuts.backward_fusion(step))
        return step.bottoms[:bottoms] + step.tops[:tops]

    def _may_share_a_lasting_diff(self, step: Step) -> bool:
        hands_on = isinstance(step.op, Alias) or (isinstance(step.op, Fusion) and step.op.add)
        return bool(hands_on) and any(value.needs_diff and value in self.lasting for value in step.bottoms)

    def _forward(self, step: Step) -> BoundStep:
        op, data = step.op, self.tensors["data"]
        if isinstance(op, Alias):
            for top in step.tops:
                self._alias("data", top, data[step.bottoms[0]])
            return BoundStep(step, "alias")
        if self._sums_in_place(step):
            self._alias("data", step.tops[0], data[step.bottoms[-1]])
        for top in step.tops:
            self._allocate("data", top)
        if op is None:
            layer, bottoms, tops = self._plain(step)
            return BoundStep(step, "plain", forward=[functools.partial(run_forward, layer, bottoms, tops)])
        if isinstance(op, Move):
            source, target = data[step.bottoms[0]], data[step.tops[0]]
            kernel = f"to {target.layout.value}" if _transposes(source, target) else "copy"
            return BoundStep(step, kernel, forward=[self._move(source, target)])
        context = dataclasses.replace(self.context, backward=step.backward)
        binder = step.binder(context, op, self._arrays("data", step.bottoms, step), self._top("data", step))
        forward = binder.forward()
        return BoundStep(step, binder.name, binder.prepare, forward, binder=binder)

    def _backward(self, bound: BoundStep) -> list[Launch]:
        step, diff = bound.step, self.tensors["diff"]
        terms = [diff[top] for top in step.tops if top in diff]
        if isinstance(step.op, Alias) and len(terms) < 2:
            term = terms[0] if terms else self._zeros(step.tops[0])
            self._alias("diff", step.bottoms[0], term)
            return []
        if not isinstance(step.op, Alias):
            diff.update((top, self._zeros(top)) for top in step.tops if top not in diff)
        if self._hands_diff_on(bound):
            self._alias("diff", step.bottoms[-1], diff[step.tops[0]])
        for bottom in step.bottoms:
            if bottom.needs_diff or isinstance(step.op, Move):
                self._allocate("diff", bottom)
        if isinstance(step.op, Alias):
            arrays = [term.array(self.device) for term in terms]
            return movement.add(self.backend, arrays, diff[step.bottoms[0]].array(self.device))
        if isinstance(step.op, Move):
            return [self._move(diff[step.tops[0]], diff[step.bottoms[0]])]
        if bound.binder:
            dy = self._top("diff", step)
            return bound.binder.backward(dy, self._arrays("diff", step.bottoms, step), self._relay(step))
        layer, bottoms, tops = self._plain(step)
        return [functools.partial(run_backward, layer, tops, step.nodes[0].propagate_down, bottoms)]

    def _sums_in_place(self, step: Step) -> bool:
        """Whether the step's addend is needed no more, so that the result can take its memory while that is cached."""
        if not (isinstance(step.op, Fusion) and step.op.add) or step.tops[0] in self.lasting:
            return False
        addend = step.bottoms[-1]
        needed = addend in self.lasting or addend in self._read_backward
        return not needed and self.buffers.has_one_holder(self.tensors["data"][addend].memory)

    def _hands_diff_on(self, bound: BoundStep) -> bool:
        """Whether the step's addend has the very diff of its top."""
        step, op = bound.step, bound.step.op
        if not (isinstance(op, Fusion) and op.add and step.bottoms[-1].needs_diff):
            return False
        return op.add.is_last or not op.activation or step.tops[0] in self.shortcuts.rectified

    def _relay(self, step: Step) -> BackwardFusion:
        backward_fusion = self.shortcuts.backward_fusion(step)
        return backward_fusion._replace(
            addend=backward_fusion.addend and self._arrays("diff", [backward_fusion.addend], step)[0]
        )

    def _move(self, source: Tensor, target: Tensor) -> Launch:
        x, y = source.array(self.device), target.array(self.device)
        if not (self.settings.uses_kernels and x.size):
            return functools.partial(caffe_copy, x, y)
        if _transposes(source, target):
            return movement.convert(self.backend, source.shape, x, y, target.layout)
        return movement.copy(self.backend, x, y)

    def _zeros(self, value: Value) -> Tensor:
        """The diff of a top after which nothing passes a gradient back. Held twice, it is never handed on."""
        self.buffers.hold(memory := self.buffers.fresh(self._bytes(value)))
        return self._tensor(memory, value)

    def _allocate(self, part: Part, value: Value) -> None:
        if home := self.shortcuts.homes.get(value):
            self._allocate(part, home.whole)
            self.buffers.hold((whole := self.tensors[part][home.whole]).memory)
            tensor = self._tensor(whole.memory, value)
            self.tensors[part][value] = dataclasses.replace(tensor, start=home.start, spacing=whole.shape[1])
        elif value not in self.tensors[part]:
            size = self._bytes(value)
            if value in self.lasting:
                memory = self.buffers.fresh(size)
            else:
                memory = self.buffers.take(size, for_good=part == "data" and value in self._read_backward)
            self.tensors[part][value] = self._tensor(memory, value)

    def _alias(self, part: Part, value: Value, tensor: Tensor) -> None:
        self.buffers.hold(tensor.memory)
        self.tensors[part][value] = self._tensor(tensor.memory, value)

    def _release(self, part: Part, values: Sequence[Value]) -> None:
        self.buffers.release_scratch()
        for value in values:
            if value in self.tensors[part] and self._is_passing(value):
                self.buffers.release(self.tensors[part].pop(value).memory)

    def _is_passing(self, value: Value) -> bool:
        return value not in self.lasting and value not in self.ports

    def _bytes(self, value: Value) -> int:
        return math.prod(self.shapes[value]) * self._dtype(value).itemsize

    def _tensor(self, memory: SyncedMemory, value: Value) -> Tensor:
        return Tensor(memory, self.shapes[value], self._dtype(value), self._producers[value].layout)

    def _arrays(self, part: Part, values: Sequence[Value], step: Step) -> list[Array]:
        tensors = map(self.tensors[part].get, values)
        return [tensor and tensor.array(self.device, step.layout) for tensor in tensors]

    def _top(self, part: Part, step: Step) -> Array:
        arrays = self._arrays(part, step.tops, step)
        return arrays if step.binder.has_several_tops else arrays[0]

    def _plain(self, step: Step) -> tuple[Layer, list[Blob], list[Blob]]:
        """The step's layer, its bottoms and its tops, all in the step's layout."""
        layer: Layer | None = step.nodes[0].layer
        if layer and step.layout is Layout.CHANNELS_LAST:
            layer = layer.in_channels_last([self.shapes[value] for value in step.bottoms])
        assert layer
        return layer, [self._blob(each, step) for each in step.bottoms], [self._blob(each, step) for each in step.tops]

    def _blob(self, value: Value, step: Step) -> Blob:
        blob = Blob(step.layout.arrange(self.shapes[value]), self.dtype)
        blob.memory |= {part: tensors[value].memory for part, tensors in self.tensors.items() if value in tensors}
        return blob


def _planning(step: Step) -> AbstractContextManager[None]:
    if step.nodes:
        report_progress(f"Planning {step.nodes[0].layer}")
    return located(step.label)


def _transposes(source: Tensor, target: Tensor) -> bool:
    return source.layout is not target.layout and layouts_differ(source.shape)

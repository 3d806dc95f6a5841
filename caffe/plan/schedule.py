"""The order of a plan's work, which tensors share a buffer, and for how long each buffer is needed.

Forward runs the steps in order, and backward follows in reverse. Time counts those turns from 0.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from caffe.plan.buffers import Buffer, View
from caffe.plan.steps import Reorder, Step, Tensor
from caffe_core.blob import PARTS, Part
from caffe_core.ops import Alias, Concat, Fusion
from caffe_kernels.binders import binder_for
from caffe_kernels.binders.base import BackwardFusion, Layout


class ConcatSlot(NamedTuple):
    """A tensor's place among the channels of a Concat's top."""

    whole: Tensor
    first_channel: int


def concat_slots(steps: Sequence[Step]) -> dict[Tensor, ConcatSlot]:
    """The tensors that can be written straight into a Concat's top, which spares it their copies."""
    producers = {top: step for step in steps for top in step.tops}
    slots = {}
    for concat in (step for step in steps if step.op == Concat()):
        starts = itertools.accumulate((part.shape[1] for part in concat.bottoms), initial=0)
        for part, start in zip(concat.bottoms, starts, strict=False):
            step = producers[part]
            can_write = step.layout is Layout.CHANNELS_LAST and step.traits.strided_top and len(part.shape) == 4
            # The step's backward pass will expect the diff to be strided as the data is.
            if can_write and not part.is_kept and (part.needs_diff or not step.backward):
                slots[part] = ConcatSlot(concat.tops[0], start)
    return slots


class Schedule:
    """`turns` has a step and the part that it computes for each time. `views` says where each tensor lies."""

    def __init__(self, steps: Sequence[Step], slots: Mapping[Tensor, ConcatSlot]) -> None:
        self._slots = slots
        self._addends = {step.diff_addend for step in steps}
        self.turns: list[tuple[Step, Part]] = []
        self.views: dict[Part, dict[Tensor, View]] = {part: {} for part in PARTS}
        for step in steps:
            self.turns.append((step, "data"))
            self._forward(step)
        for step in reversed(steps):
            if step.backward:
                self.turns.append((step, "diff"))
                self._backward(step)

    def diff_terms(self, alias: Step) -> list[Tensor]:
        """The tops whose diffs an Alias must add up. The others have none, or were added to another already."""
        return [top for top in alias.tops if top in self.views["diff"] and top not in self._addends]

    def sums_in_place(self) -> dict[Buffer, Buffer]:
        """For the top of each sum, the addend that it may overwrite, because nothing else will read that addend."""
        sums = {}
        for now, (step, part) in enumerate(self.turns):
            if part == "data" and isinstance(step.op, Fusion) and step.op.add:
                *others, addend, top = (self.views[part][tensor].buffer for tensor in step.bottoms + step.tops[:1])
                fits = addend.nbytes == top.nbytes == step.tops[0].nbytes
                if fits and addend.end == now == top.start and top.end < math.inf and addend not in others:
                    sums[top] = addend
        return sums

    def _forward(self, step: Step) -> None:
        self._use("data", step.bottoms)
        if isinstance(step.op, Alias):
            for top in step.tops:
                self._share("data", top, step.bottoms[0])
        self._use("data", step.tops)

    def _backward(self, step: Step) -> None:
        # Backward may run again on the same forward pass, so it never frees the data that it reads.
        for tensor in _saved_for_backward(step):
            self.views["data"][tensor].buffer.end = math.inf
        tops = (self.diff_terms(step) or step.tops[:1]) if isinstance(step.op, Alias) else step.tops
        for top in tops:
            if top not in self.views["diff"] and not top.blob:  # No gradient flows back to it.
                self.views["diff"][top] = View(top, Buffer(top.nbytes, -math.inf, math.inf))
        self._use("diff", [*tops, *filter(None, [step.diff_addend])])
        if (isinstance(step.op, Alias) and len(tops) == 1) or _passes_diff_to_addend(step):
            self._share("diff", step.bottoms[-1], tops[0])
        self._use("diff", (bottom for bottom in step.bottoms if bottom.needs_diff or isinstance(step.op, Reorder)))

    def _use(self, part: Part, tensors: Iterable[Tensor]) -> None:
        """Give each tensor a buffer if it has none, and keep that buffer until the current turn."""
        now = len(self.turns) - 1
        for tensor in tensors:
            if tensor not in self.views[part]:
                self.views[part][tensor] = self._new_view(part, tensor, now)
            buffer = self.views[part][tensor].buffer
            buffer.end = max(buffer.end, now)
            if tensor.is_kept:  # Not even the next pass may use its memory for something else.
                buffer.start, buffer.end = -math.inf, math.inf

    def _new_view(self, part: Part, tensor: Tensor, now: int) -> View:
        if tensor.blob:
            return View(tensor, Buffer(tensor.nbytes, -math.inf, math.inf, tensor.blob.memory[part]))
        if slot := self._slots.get(tensor):
            self._use(part, [slot.whole])
            return View(tensor, self.views[part][slot.whole].buffer, slot.first_channel, slot.whole.shape[1])
        return View(tensor, Buffer(tensor.nbytes, now, now))

    def _share(self, part: Part, tensor: Tensor, source: Tensor) -> None:
        self.views[part][tensor] = dataclasses.replace(self.views[part][source], tensor=tensor)


def _saved_for_backward(step: Step) -> Sequence[Tensor]:
    if isinstance(step.op, Alias | Reorder):
        return ()
    if step.op is None:
        return step.bottoms + step.tops
    fused = BackwardFusion(step.diff_addend, step.masks_bottom_diff, step.top_diff_is_masked)
    saved = binder_for(step.op).saved_for_backward(step.op, fused)
    return step.bottoms[: saved.bottoms] + step.tops[: saved.tops]


def _passes_diff_to_addend(step: Step) -> bool:
    """Whether the step ends in a sum, or in a ReLU that backward skips, so that its addend's diff is its top's."""
    op = step.op
    if not (isinstance(op, Fusion) and op.add and step.bottoms[-1].needs_diff):
        return False
    return op.add.after_activation or not op.activation or step.top_diff_is_masked

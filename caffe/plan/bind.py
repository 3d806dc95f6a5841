"""The last pass: each step's launches, bound to the arrays of its tensors."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from caffe.graph.plain import run_backward, run_forward
from caffe.plan.schedule import Schedule
from caffe.plan.steps import Reorder, Step, Tensor
from caffe_core import Array, Blob, caffe_copy
from caffe_core.blob import Part
from caffe_core.ops import Alias
from caffe_kernels.backend import Context, Launch
from caffe_kernels.binders import binder_for, movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout
from caffe_layers import Layer


@dataclass(eq=False)
class BoundStep:
    step: Step
    kernel: str  # what reports call the code that runs it
    prepare: list[Launch] = field(default_factory=list)  # work on the weights alone, which lasts until they change
    forward: list[Launch] = field(default_factory=list)
    backward: list[Launch] = field(default_factory=list)


class Emitter:
    """Call `forward` and `backward` in the schedule's order, once its buffers are allocated."""

    def __init__(self, schedule: Schedule, context: Context, uses_kernels: bool) -> None:
        self.schedule, self.views = schedule, schedule.views
        self.context, self.uses_kernels = context, uses_kernels
        self._binders: dict[Step, Binder] = {}

    def forward(self, step: Step) -> BoundStep:
        if isinstance(step.op, Alias):
            return BoundStep(step, "alias")
        if isinstance(step.op, Reorder):
            (source,), (target,) = step.bottoms, step.tops
            kernel = "copy" if source.is_laid_out_as(target.layout) else f"to {target.layout.value}"
            return BoundStep(step, kernel, forward=[self._reorder("data", source, target)])
        if step.op is None:
            bottoms, tops = ([self._blob(each, step) for each in side] for side in (step.bottoms, step.tops))
            return BoundStep(step, "plain", forward=[functools.partial(run_forward, _layer(step), bottoms, tops)])
        context = dataclasses.replace(self.context, backward=step.backward)
        x, y = self._arrays("data", step.bottoms, step), self._top("data", step)
        binder = self._binders[step] = binder_for(step.op)(context, step.op, x, y)
        forward = binder.forward()
        return BoundStep(step, binder.name, binder.prepare, forward)

    def backward(self, step: Step) -> list[Launch]:
        if isinstance(step.op, Alias):
            terms = self._arrays("diff", self.schedule.diff_terms(step), step)
            if len(terms) < 2:  # The bottom shares that one diff's buffer.
                return []
            return movement.add(self.context.backend, terms, self._arrays("diff", step.bottoms, step)[0])
        if isinstance(step.op, Reorder):
            return [self._reorder("diff", step.tops[0], step.bottoms[0])]
        if step.op is None:
            bottoms = [self._blob(bottom, step, with_diff=bottom.needs_diff) for bottom in step.bottoms]
            tops = [self._blob(top, step, with_diff=True) for top in step.tops]
            return [functools.partial(run_backward, _layer(step), tops, step.nodes[0].propagate_down, bottoms)]
        (addend,) = self._arrays("diff", [step.diff_addend], step)
        fused = BackwardFusion(addend, step.masks_bottom_diff, step.top_diff_is_masked)
        dx = self._arrays("diff", [bottom if bottom.needs_diff else None for bottom in step.bottoms], step)
        return self._binders[step].backward(self._top("diff", step), dx, fused)

    def _reorder(self, part: Part, source: Tensor, target: Tensor) -> Launch:
        x, y = (self.views[part][tensor].array(self.context.device) for tensor in (source, target))
        if not (self.uses_kernels and x.size):
            return functools.partial(caffe_copy, x, y)
        if source.is_laid_out_as(target.layout):
            return movement.copy(self.context.backend, x, y)
        return movement.change_layout(self.context.backend, source.shape, x, y, target.layout)

    def _arrays(self, part: Part, tensors: Sequence[Tensor | None], step: Step) -> list[Array]:
        return [tensor and self.views[part][tensor].array(self.context.device, step.layout) for tensor in tensors]

    def _top(self, part: Part, step: Step) -> Array:
        arrays = self._arrays(part, step.tops, step)
        return arrays if step.traits.several_tops else arrays[0]

    def _blob(self, tensor: Tensor, step: Step, with_diff: bool = False) -> Blob:
        """A blob for a plain layer, which lies in the plan's buffers."""
        blob = Blob(step.layout.arrange(tensor.shape), tensor.dtype)
        blob.memory["data"] = self.views["data"][tensor].buffer.memory
        if with_diff:
            blob.memory["diff"] = self.views["diff"][tensor].buffer.memory
        return blob


def _layer(step: Step) -> Layer:
    layer = step.nodes[0].layer
    if step.layout is Layout.NCHW:
        return layer
    return layer.in_channels_last([bottom.shape for bottom in step.bottoms]) or layer

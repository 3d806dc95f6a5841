"""Saving passes over memory in backward.

The step that writes a diff can add another branch's diff to it, in place of the Split before them, and can apply the
derivative of the ReLU before it, in place of that ReLU's own step. A kept tensor must show its true diff, so it takes
part in neither.
"""

import itertools
from collections.abc import Container, Sequence

from caffe.plan.steps import Step, Tensor
from caffe_core.ops import Alias, Concat


def fuse_backward(steps: Sequence[Step], in_concat: Container[Tensor]) -> None:
    """`in_concat` has the tensors whose data and diff lie inside those of the Concat that reads them."""
    producers = {top: step for step in steps for top in step.tops}
    consumers = {bottom: step for step in steps for bottom in step.bottoms}
    positions = {step: position for position, step in enumerate(steps)}

    def has_fusing_writer(tensor: Tensor) -> bool:
        step = consumers[tensor]
        is_written = step.backward and tensor.needs_diff and tensor is step.bottoms[0]
        return is_written and not tensor.is_kept and step.traits.fuses_backward

    for split in (step for step in steps if isinstance(step.op, Alias) and step.backward):
        branches = [top for top in split.tops if top in consumers and consumers[top].backward and top.needs_diff]
        branches.sort(key=lambda top: (positions[consumers[top]], consumers[top].bottoms.index(top)), reverse=True)
        for earlier, later in itertools.pairwise(branches):  # in the order that backward writes them
            if has_fusing_writer(later) and not earlier.is_kept:
                consumers[later].diff_addend = earlier
    addends = {step.diff_addend for step in steps}

    def relus_before(tensor: Tensor) -> list[Step]:
        """The ReLU steps whose tops make up the tensor, if its diff is all of theirs and each would gain."""
        step = producers[tensor]
        while isinstance(step.op, Alias) and not tensor.is_kept and set(step.tops) - addends == {tensor}:
            step = producers[tensor := step.bottoms[0]]
        if tensor.is_kept or tensor in in_concat or not step.backward:
            return []
        is_concat = step.op == Concat() and all(part in in_concat for part in step.bottoms)
        sources = [producers[part] for part in step.bottoms] if is_concat else [step]
        return sources if all(source.traits.ends_in_relu for source in sources) else []

    for tensor in filter(has_fusing_writer, consumers):
        for relu in relus_before(tensor):
            relu.top_diff_is_masked = consumers[tensor].masks_bottom_diff = True

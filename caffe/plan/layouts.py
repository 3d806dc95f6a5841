"""Choosing each tensor's layout and number type, with a Reorder wherever a step needs another than it is given."""

from collections.abc import Mapping, Sequence

from caffe.plan.steps import Reorder, Step, Tensor
from caffe_core.ops import Alias
from caffe_core.precision import NumberType, Precision
from caffe_kernels.binders.base import Layout, Storage


def choose_layouts(steps: Sequence[Step], precision: Precision) -> list[Step]:
    """A step that can work in any layout or number type keeps those of its input."""
    consumers = {bottom: step for step in steps for bottom in step.bottoms}
    result: list[Step] = []

    def converted(tensor: Tensor, layout: Layout, dtype: NumberType) -> Tensor:
        if tensor.dtype == dtype and tensor.is_laid_out_as(layout):
            return tensor
        copy = Tensor(tensor.name, tensor.shape, dtype, tensor.needs_diff, layout)
        result.append(Step((), (tensor,), (copy,), Reorder(), tensor.needs_diff))
        return copy

    for step in steps:
        if not isinstance(step.op, Reorder):
            step.layout, dtype = step.traits.layout or step.bottoms[0].layout, _dtype(step, precision)
            step.bottoms = tuple(converted(bottom, step.layout, dtype) for bottom in step.bottoms)
            if step.op == Alias(channels_last=True):  # The bottom's channels-last memory is the top's NCHW memory.
                step.layout = Layout.NCHW
            for top in step.tops:
                top.layout, top.dtype = step.layout, dtype
        elif reader := consumers.get(top := step.tops[0]):
            # An input must be copied into the plan anyway, so that copy converts it too.
            top.layout, top.dtype = _first_layout_needed(top, consumers), _dtype(reader, precision, is_first=True)
        result.append(step)
    return result


def _dtype(step: Step, precision: Precision, is_first: bool = False) -> NumberType:
    """A reduced type begins at a convolution, and lasts up to a step that needs the full one or NCHW."""
    traits = step.traits
    if traits.layout is Layout.NCHW or traits.storage is Storage.FULL:
        return precision.blobs
    is_given_reduced = not is_first and all(bottom.dtype == precision.activations for bottom in step.bottoms)
    return precision.activations if traits.storage is Storage.REDUCED or is_given_reduced else precision.blobs


def _first_layout_needed(tensor: Tensor, consumers: Mapping[Tensor, Step]) -> Layout:
    step = consumers.get(tensor)
    while step and not step.traits.layout and step.tops:
        step = consumers.get(step.tops[0])
    return (step and step.traits.layout) or Layout.NCHW

"""Choosing each step's layout and number type, and adding the moves into the plan, between those and out of it."""

import math
from collections.abc import Mapping, Sequence

from caffe.graph import Shapes, Value
from caffe.plan.steps import Move, Step
from caffe_core import Shape
from caffe_core.ops import Alias
from caffe_kernels.binders.base import Layout


def layouts_differ(shape: Shape) -> bool:
    return len(shape) > 2 and shape[1] > 1 and math.prod(shape[2:]) > 1


def place(
    steps: Sequence[Step], shapes: Shapes, imports: Mapping[Value, Value], exports: Mapping[Value, Value], narrows: bool
) -> list[Step]:
    """`imports` and `exports` map values to ports, which stand for the net's own blobs. `shapes` is extended.

    With `narrows`, values are held in bfloat16 from a convolution on, up to a step that needs more.
    """
    consumers = {value: step for step in steps for value in step.bottoms}
    producers: dict[Value, Step] = {}
    placed: list[Step] = []

    def add(step: Step) -> None:
        placed.append(step)
        producers.update(dict.fromkeys(step.tops, step))

    def held_as(value: Value, layout: Layout, narrow: bool) -> Value:
        source = producers[value]
        if source.narrow == narrow and (source.layout is layout or not layouts_differ(shapes[value])):
            return value
        converted = Value(value.name, needs_diff=value.needs_diff)
        shapes[converted] = shapes[value]
        add(Step((), (value,), (converted,), Move(), value.needs_diff, layout, narrow))
        return converted

    for value, port in imports.items():
        narrow = narrows and value in consumers and _is_narrow(consumers[value], shapes, after_narrow=False)
        add(Step((), (port,), (value,), Move(), value.needs_diff, _first_demand(value, consumers, shapes), narrow))
    for step in steps:
        layout = _demand(step, shapes) or producers[step.bottoms[0]].layout
        narrow = narrows and _is_narrow(step, shapes, all(producers[value].narrow for value in step.bottoms))
        bottoms = tuple(held_as(value, layout, narrow) for value in step.bottoms)
        layout = Layout.NCHW if step.op == Alias(channels_last=True) else layout
        add(step.replace(bottoms=bottoms, layout=layout, narrow=narrow))
    for value, port in exports.items():
        add(Step((), (value,), (port,), Move(), bool(value.producer and value.producer.backward)))
    return placed


def _is_narrow(step: Step, shapes: Shapes, after_narrow: bool) -> bool:
    if step.op is None or _demand(step, shapes) is Layout.NCHW:
        return False
    wish = step.binder.wants_narrow(step.op)
    return after_narrow if wish is None else wish


def _demand(step: Step, shapes: Shapes) -> Layout | None:
    """The layout that a step needs, or None if it works in any."""
    if isinstance(step.op, Alias):
        if step.op.channels_last:
            return Layout.CHANNELS_LAST
        return None if shapes[step.tops[0]] == shapes[step.bottoms[0]] else Layout.NCHW
    if step.op is None:
        bottom = [shapes[value] for value in step.bottoms]
        return None if bottom and len(bottom[0]) > 2 and step.nodes[0].layer.in_channels_last(bottom) else Layout.NCHW
    return step.binder.layout(step.op)


def _first_demand(value: Value, consumers: Mapping[Value, Step], shapes: Shapes) -> Layout:
    while step := consumers.get(value):
        if layout := _demand(step, shapes):
            return layout
        if not step.tops:
            break
        value = step.tops[0]
    return Layout.NCHW

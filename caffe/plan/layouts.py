"""Choosing each step's layout, and adding the moves into the plan, between layouts and out of it."""

import math
from collections.abc import Mapping, Sequence

from caffe.graph import Shapes, Value
from caffe.plan.steps import Move, Step
from caffe_core import Shape
from caffe_core.ops import Alias
from caffe_kernels import binder_for
from caffe_kernels.binders.base import Layout


def layouts_differ(shape: Shape) -> bool:
    return len(shape) > 2 and shape[1] > 1 and math.prod(shape[2:]) > 1


def place(
    steps: Sequence[Step], shapes: Shapes, imports: Mapping[Value, Value], exports: Mapping[Value, Value]
) -> list[Step]:
    """`imports` and `exports` map values to ports, which stand for the net's own blobs. `shapes` is extended."""
    consumers = {value: step for step in steps for value in step.bottoms}
    layouts: dict[Value, Layout] = {}
    placed: list[Step] = []

    def add(step: Step) -> None:
        placed.append(step)
        layouts.update(dict.fromkeys(step.tops, step.layout))

    def in_layout(value: Value, layout: Layout) -> Value:
        if layouts[value] is layout or not layouts_differ(shapes[value]):
            return value
        converted = Value(value.name, needs_diff=value.needs_diff)
        shapes[converted] = shapes[value]
        add(Step((), (value,), (converted,), Move(), value.needs_diff, layout))
        return converted

    for value, port in imports.items():
        add(Step((), (port,), (value,), Move(), value.needs_diff, _first_demand(value, consumers, shapes)))
    for step in steps:
        layout = _demand(step, shapes) or layouts[step.bottoms[0]]
        bottoms = tuple(in_layout(value, layout) for value in step.bottoms)
        add(step.replace(bottoms=bottoms, layout=Layout.NCHW if step.op == Alias(channels_last=True) else layout))
    for value, port in exports.items():
        add(Step((), (value,), (port,), Move(), bool(value.producer and value.producer.backward)))
    return placed


def _demand(step: Step, shapes: Shapes) -> Layout | None:
    """The layout that a step needs, or None if it works in any."""
    if isinstance(step.op, Alias):
        if step.op.channels_last:
            return Layout.CHANNELS_LAST
        return None if shapes[step.tops[0]] == shapes[step.bottoms[0]] else Layout.NCHW
    if step.op is None:
        bottom = [shapes[value] for value in step.bottoms]
        return None if bottom and len(bottom[0]) > 2 and step.nodes[0].layer.in_channels_last(bottom) else Layout.NCHW
    binder = None if isinstance(step.op, Move) else binder_for(step.op)
    return binder.layout(step.op) if binder else Layout.NCHW


def _first_demand(value: Value, consumers: Mapping[Value, Step], shapes: Shapes) -> Layout:
    while step := consumers.get(value):
        if layout := _demand(step, shapes):
            return layout
        if not step.tops:
            break
        value = step.tops[0]
    return Layout.NCHW

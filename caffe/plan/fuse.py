"""Merging neighbouring steps into Chains, and then those with what the back end's convolutions can take over."""

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence

from caffe.graph import Shapes, Value
from caffe.plan.steps import Step
from caffe_core.ops import Add, Conv, Fusion, Pool, Prologue, Window
from caffe_kernels.backend import Backend
from caffe_kernels.binders.base import Layout

_ORDER = [field.name for field in dataclasses.fields(Fusion)]
_HALVING = Pool(Window((2, 2), (2, 2), (0, 0), (1, 1)), average=False)


def fuse(steps: Sequence[Step], shapes: Shapes, kept: Container[Value], backend: Backend) -> list[Step]:
    """A value in `kept` stays a step's top."""
    for merge in (
        _merge,
        functools.partial(_as_prologue, backend, shapes),
        functools.partial(_with_pooling, backend, shapes),
    ):
        steps = _merge_neighbours(steps, kept, merge)
    return list(steps)


def _merge_neighbours(
    steps: Sequence[Step], kept: Container[Value], merge: Callable[[Step, Step], Step | None]
) -> list[Step]:
    fused: list[Step] = []
    for step in steps:
        merged = merge(fused[-1], step) if fused and not any(top in kept for top in fused[-1].tops) else None
        if merged:
            fused[-1] = merged
        else:
            fused.append(step)
    return fused


def _merge(first: Step, second: Step) -> Step | None:
    head, tail = first.op, second.op
    if not isinstance(head, Fusion) or not isinstance(tail, Fusion) or first.tops[0] not in second.bottoms:
        return None
    if _may_add_last(head, tail, first.backward or second.backward):
        tail = Fusion(add=Add(is_last=True))
    elif not _may_follow(head, tail, second.backward):
        return None
    addend = tuple(value for value in second.bottoms if value is not first.tops[0])
    chain = dataclasses.replace(head, **{link: getattr(tail, link) for link in _links(tail)})
    return Step(
        first.nodes + second.nodes, first.bottoms + addend, second.tops, chain, first.backward or second.backward
    )


def _may_follow(head: Fusion, tail: Fusion, backward: bool) -> bool:
    if _ORDER.index(_links(tail)[0]) <= _ORDER.index(_links(head)[-1]):
        return False
    if backward and tail.activation and tail.activation.slopes:  # Their gradient needs their input.
        return False
    # Folding leaves no product for a gradient or for the batch's statistics to be taken from.
    folds = head.product and (tail.batch_norm or tail.affine)
    return not (folds and (backward or (tail.batch_norm and tail.batch_norm.batch_statistics)))


def _may_add_last(head: Fusion, tail: Fusion, backward: bool) -> bool:
    """The sum hides the activation's sign, which backward can work out again unless that takes a product."""
    return bool(tail == Fusion(add=Add()) and head.activation and not head.add and not (backward and head.product))


def _links(chain: Fusion) -> list[str]:
    return [name for name in _ORDER if getattr(chain, name)]


def _as_prologue(backend: Backend, shapes: Shapes, first: Step, second: Step) -> Step | None:
    before, after = first.op, second.op
    if not isinstance(before, Fusion) or not isinstance(after, Fusion) or first.tops != second.bottoms:
        return None
    rectifies = before.activation and not before.activation.slope and not before.activation.slopes
    rescales = before.batch_norm and not before.product and not before.add
    # The gradient between the two passes through the bottom's diff.
    has_room = first.bottoms[0].needs_diff or not first.backward
    if (
        rectifies
        and rescales
        and has_room
        and isinstance(after.product, Conv)
        and backend.fuses(dataclasses.replace(after.product, has_prologue=True), (), ())
    ):
        return Step(first.nodes + second.nodes, first.bottoms, second.tops, Prologue(before, after), second.backward)
    return None


def _with_pooling(backend: Backend, shapes: Shapes, first: Step, second: Step) -> Step | None:
    chain = first.op
    if second.op != _HALVING or first.tops != second.bottoms or second.backward or first.backward:
        return None
    if not isinstance(chain, Fusion) or not isinstance(chain.product, Conv) or chain.add:
        return None
    x, y = (Layout.CHANNELS_LAST.arrange(shapes[value]) for value in first.bottoms + first.tops)
    if not backend.fuses(chain.product, x, y):
        return None
    chain = dataclasses.replace(chain, product=dataclasses.replace(chain.product, pools=True))
    return first.replace(nodes=first.nodes + second.nodes, tops=second.tops, op=chain)

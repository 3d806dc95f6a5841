"""Merging neighbouring steps into Chains, and pairs of those into Prologues."""

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence

from caffe.graph import Value
from caffe.plan.steps import Step
from caffe_core.ops import Chain, Conv, Prologue
from caffe_kernels.backend import Backend

_ORDER = [field.name for field in dataclasses.fields(Chain)]


def fuse(steps: Sequence[Step], kept: Container[Value], backend: Backend) -> list[Step]:
    """A value in `kept` stays a step's top."""
    return _merge_neighbours(_merge_neighbours(steps, kept, _merge), kept, functools.partial(_as_prologue, backend))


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


def _as_prologue(backend: Backend, first: Step, second: Step) -> Step | None:
    before, after = first.op, second.op
    if not isinstance(before, Chain) or not isinstance(after, Chain) or first.tops != second.bottoms:
        return None
    rectifies = before.activation and not before.activation.slope and not before.activation.slopes
    rescales = before.normalize and not before.product and not before.add
    # The gradient between the two passes through the bottom's diff.
    has_room = first.bottoms[0].needs_diff or not first.backward
    if (
        rectifies
        and rescales
        and has_room
        and isinstance(after.product, Conv)
        and backend.takes_prologue(after.product)
    ):
        return Step(first.nodes + second.nodes, first.bottoms, second.tops, Prologue(before, after), second.backward)
    return None


def _merge(first: Step, second: Step) -> Step | None:
    head, tail = first.op, second.op
    if not isinstance(head, Chain) or not isinstance(tail, Chain) or first.tops[0] not in second.bottoms:
        return None
    links = _links(tail)
    if _ORDER.index(links[0]) <= _ORDER.index(_links(head)[-1]):
        return None
    # Folding leaves no product for a gradient or for the batch's statistics to be taken from.
    folds = head.product and (tail.normalize or tail.affine)
    if folds and (second.backward or (tail.normalize and tail.normalize.batch_statistics)):
        return None
    if second.backward and tail.activation and tail.activation.slopes:  # Their gradient needs their input.
        return None
    addend = tuple(value for value in second.bottoms if value is not first.tops[0])
    chain = dataclasses.replace(head, **{link: getattr(tail, link) for link in links})
    return Step(
        first.nodes + second.nodes, first.bottoms + addend, second.tops, chain, first.backward or second.backward
    )


def _links(chain: Chain) -> list[str]:
    return [name for name in _ORDER if getattr(chain, name)]

"""Merging neighbouring steps into Chains."""

import dataclasses
from collections.abc import Container, Sequence

from caffe.graph import Value
from caffe.plan.steps import Step
from caffe_core.ops import Chain

_ORDER = [field.name for field in dataclasses.fields(Chain)]


def fuse(steps: Sequence[Step], kept: Container[Value]) -> list[Step]:
    """A value in `kept` stays a step's top."""
    fused: list[Step] = []
    for step in steps:
        merged = _merge(fused[-1], step) if fused and not any(top in kept for top in fused[-1].tops) else None
        if merged:
            fused[-1] = merged
        else:
            fused.append(step)
    return fused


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

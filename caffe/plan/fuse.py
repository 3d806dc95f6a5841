"""Merging each step into the one that produces its input, so that the tensor between them is never stored."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from caffe.plan.steps import Step, Tensor
from caffe_core.ops import Add, Conv, Fusion, Op, Pool, Prologue, Window
from caffe_kernels.backend import Backend
from caffe_kernels.binders import is_supported
from caffe_kernels.binders.base import Layout

Rule: TypeAlias = Callable[[Step, Step], Op | None]  # from a producer and its consumer to the op that does both

_MAX_POOL_2X2 = Pool(Window(kernel=(2, 2), stride=(2, 2), pad=(0, 0), dilation=(1, 1)), average=False)


def fuse(steps: list[Step], backend: Backend) -> list[Step]:
    for rule in (_extend_fusion, functools.partial(_as_prologue, backend), functools.partial(_with_pooling, backend)):
        steps = _apply(rule, steps, backend)
    return steps


def _apply(rule: Rule, steps: Sequence[Step], backend: Backend) -> list[Step]:
    """Only the data flow decides what is merged, not the order of the list. A merged step runs where its last did."""
    result: dict[Step, None] = {}  # an ordered set
    producers: dict[Tensor, Step] = {}
    depths: dict[Tensor, int] = {}  # the most steps on a path from an input
    is_movable = _movability(steps)
    for step in steps:
        depths.update(dict.fromkeys(step.tops, 1 + max((depths.get(each, 0) for each in step.bottoms), default=0)))
        # Of a sum's two terms the deeper one comes first, since a GPU can compute the other meanwhile.
        for bottom in sorted(step.bottoms, key=lambda each: depths.get(each, 0))[::-1]:
            first = producers.get(bottom)
            if not first or bottom.is_kept or not (is_movable(first) or first is next(reversed(result))):
                continue
            if (op := rule(first, step)) and is_supported(op, backend):
                others = tuple(each for each in step.bottoms if each is not bottom)
                del result[first]
                step = Step(
                    first.nodes + step.nodes, first.bottoms + others, step.tops, op, first.backward or step.backward
                )
                break
        result[step] = None
        producers.update(dict.fromkeys(step.tops, step))
    return list(result)


def _movability(steps: Sequence[Step]) -> Callable[[Step], bool]:
    """BatchNorms that share their statistics must update and read them in the net's order."""
    layers = [node.layer for step in steps for node in step.nodes]
    uses = Counter(blob for layer in layers for blob in layer.blobs)
    shared = {blob for layer in layers for blob in layer.written_blobs() if uses[blob] > 1}
    return lambda step: all(shared.isdisjoint(node.layer.blobs) for node in step.nodes)


def _extend_fusion(first: Step, second: Step) -> Op | None:
    head, tail = first.op, second.op
    if not isinstance(head, Fusion) or not isinstance(tail, Fusion):
        return None
    if tail == Fusion(add=Add()) and head.activation and not head.add:
        # The sum hides the activation's sign. Backward can recompute that, but not through a convolution.
        is_lost = head.linear and (first.backward or second.backward)
        return None if is_lost else dataclasses.replace(head, add=Add(after_activation=True))
    # PReLU's slope gradient needs the values before the activation, which fusing would drop.
    if second.backward and tail.activation and tail.activation.slopes:
        return None
    # Folding BatchNorm or Scale into the weights drops the values that a gradient or the batch's statistics need.
    needs_input = second.backward or (tail.batch_norm and tail.batch_norm.batch_statistics)
    if head.linear and (tail.batch_norm or tail.affine) and needs_input:
        return None
    return head.followed_by(tail)


def _as_prologue(backend: Backend, first: Step, second: Step) -> Op | None:
    """BatchNorm and ReLU, applied by the next convolution as it reads its input."""
    before, after = first.op, second.op
    if not isinstance(before, Fusion) or not isinstance(after, Fusion) or not isinstance(after.linear, Conv):
        return None
    is_relu = before.activation and not before.activation.slope and not before.activation.slopes
    if not (is_relu and before.batch_norm) or before.linear or before.add or after.add:
        return None
    # The gradient between the two is held in the bottom's diff, so there must be one.
    if first.backward and not first.bottoms[0].needs_diff:
        return None
    conv = dataclasses.replace(after.linear, has_prologue=True)
    return Prologue(before, dataclasses.replace(after, linear=conv)) if _fuses(backend, conv, second) else None


def _with_pooling(backend: Backend, first: Step, second: Step) -> Op | None:
    """In inference, 2×2 max pooling done by the convolution before it."""
    fusion = first.op
    if second.op != _MAX_POOL_2X2 or first.backward or second.backward:
        return None
    if not isinstance(fusion, Fusion) or not isinstance(fusion.linear, Conv) or fusion.add:
        return None
    conv = dataclasses.replace(fusion.linear, pools=True)
    return dataclasses.replace(fusion, linear=conv) if _fuses(backend, conv, first) else None


def _fuses(backend: Backend, conv: Conv, step: Step) -> bool:
    x, y = (Layout.CHANNELS_LAST.arrange(tensor.shape) for tensor in (step.bottoms[0], step.tops[0]))
    return backend.fuses(conv, x, y)

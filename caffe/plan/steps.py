"""Steps: what a plan is a list of, and the first such list, with a step for each layer."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from caffe.graph import Node, Shapes, Value
from caffe_core.ops import Activation, Add, Affine, Alias, BatchNorm, Conv, Fusion, Gemm, Op
from caffe_kernels import binder_for
from caffe_kernels.binders.base import Binder, Layout

LINK_FIELDS = {
    Conv: "product",
    Gemm: "product",
    BatchNorm: "batch_norm",
    Affine: "affine",
    Add: "add",
    Activation: "activation",
}


@dataclass(frozen=True)
class Move:
    """The top is a copy of the bottom, each in its own layout and number type."""


@dataclass(frozen=True)
class Step:
    nodes: tuple[Node, ...]  # none for a Move
    bottoms: tuple[Value, ...]
    tops: tuple[Value, ...]
    op: Op | Move | None  # None runs the plain layer.
    backward: bool
    layout: Layout = Layout.NCHW  # of its tops, and of its bottoms unless it changes their layout
    narrow: bool = False  # Likewise, whether they are held in bfloat16.

    replace = dataclasses.replace

    @property
    def binder(self) -> type[Binder]:
        """Without a kernel, the base class, which asks for nothing and offers no shortcut."""
        return (self.op and not isinstance(self.op, Move) and binder_for(self.op)) or Binder

    @property
    def label(self) -> str:
        return " + ".join(str(node.layer) for node in self.nodes) or f"the copy of '{self.tops[0].name}'"


def lower(nodes: Sequence[Node], shapes: Shapes, uses_kernels: bool) -> list[Step]:
    steps = (
        Step((node,), tuple(node.bottoms), tuple(node.tops), _op(node, shapes) if uses_kernels else None, node.backward)
        for node in nodes
    )
    return [step.replace(bottoms=step.bottoms[: step.binder.bottoms_read]) for step in steps]


def _op(node: Node, shapes: Shapes) -> Op | None:
    """The layer's op, if some kernel takes it. Kernels want a channel axis, and something to work on."""
    bottom = [shapes[value] for value in node.bottoms]
    if not all(math.prod(shape) for shape in bottom) or (op := node.layer.op(bottom)) is None:
        return None
    if node.backward and not node.layer.op_runs_backward:
        return None
    if isinstance(op, Alias):
        return op
    if type(op) in LINK_FIELDS:
        op = Fusion(**{LINK_FIELDS[type(op)]: op})  # type: ignore[arg-type]
    return op if binder_for(op) and len(bottom[0]) > 1 else None

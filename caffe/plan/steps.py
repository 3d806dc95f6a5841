"""What the planner's passes work on: a list of steps, and the tensors that flow between them."""

import functools
import math
from dataclasses import dataclass

from caffe.graph import Node, Shapes, Value
from caffe_core import Blob, Shape
from caffe_core.ops import Alias, Op
from caffe_core.precision import NumberType
from caffe_kernels.binders import binder_for
from caffe_kernels.binders.base import Layout, Storage, Traits


@dataclass(eq=False)
class Tensor:
    """A blob's contents at one point in a plan. One step writes it, and at most one reads it."""

    name: str
    shape: Shape  # in NCHW order, whatever the layout
    dtype: NumberType
    needs_diff: bool
    layout: Layout = Layout.NCHW
    value: Value | None = None  # what it stands for in the graph, unless it is only a copy
    blob: Blob | None = None  # the net's own blob, if the tensor lies in that
    is_kept: bool = False  # Its data and its diff must stay readable after the pass.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_laid_out_as(self, layout: Layout) -> bool:
        """With one channel or one pixel, both layouts are the same order in memory."""
        return layout is self.layout or len(self.shape) < 3 or self.shape[1] <= 1 or math.prod(self.shape[2:]) <= 1


@dataclass(frozen=True)
class Reorder(Op):
    """The planner's own op: the top is a copy of the bottom, each in its own layout and number type."""


@dataclass(eq=False)
class Step:
    """One or more layers that run as one op."""

    nodes: tuple[Node, ...]  # none for a Reorder
    bottoms: tuple[Tensor, ...]
    tops: tuple[Tensor, ...]
    op: Op | None  # None runs the plain layer.
    backward: bool
    layout: Layout = Layout.NCHW  # in which it sees its bottoms and its tops
    # `fuse_backward` sets these. They are the fields of the binder's BackwardFusion.
    diff_addend: Tensor | None = None
    masks_bottom_diff: bool = False
    top_diff_is_masked: bool = False

    @classmethod
    def plain(cls, node: Node, shapes: Shapes, dtype: NumberType) -> "Step":
        """The step of a layer that runs outside any plan."""
        bottoms = tuple(Tensor(each.name, shapes[each], dtype, each.needs_diff) for each in node.bottoms)
        tops = tuple(Tensor(each.name, shapes[each], dtype, each.needs_diff) for each in node.tops)
        return cls((node,), bottoms, tops, None, node.backward)

    @functools.cached_property
    def traits(self) -> Traits:
        """What the step asks of its tensors, and what it can take over from its neighbours."""
        if isinstance(self.op, Reorder):
            return Traits(layout=None)
        if isinstance(self.op, Alias):
            if self.op.channels_last:
                return Traits(layout=Layout.CHANNELS_LAST)
            return Traits(layout=None if self.tops[0].shape == self.bottoms[0].shape else Layout.NCHW)
        if self.op is None:
            shapes = [bottom.shape for bottom in self.bottoms]
            takes_both = shapes and len(shapes[0]) > 2 and self.nodes[0].layer.in_channels_last(shapes)
            return Traits(layout=None if takes_both else Layout.NCHW, storage=Storage.FULL)
        return binder_for(self.op).traits(self.op)

    @property
    def label(self) -> str:
        return " + ".join(str(node.layer) for node in self.nodes) or f"the copy of '{self.tops[0].name}'"

"""The graph of a net, in which layers are nodes and versions of blobs are values, and shape inference over it."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from caffe_core import Blob, Shape
from caffe_core.blob import checked_shape
from caffe_layers import Layer
from caffe_prototxt.errors import located, require, shape_text


@dataclass(frozen=True)
class Gradients:
    """Which gradients backward computes. The default is Caffe's: those on a path from a parameter to a loss."""

    wanted: bool = True  # If not, the net is planned for inference whatever it declares.
    from_outputs: bool = False  # Where there is no loss, start from the outputs' diffs.
    of_inputs: frozenset[str] = frozenset()  # These inputs get gradients, as if they were parameters.


class _WeakLink:
    """A value's link to a node. Nodes hold their values, so a strong one would keep a dropped net's weights alive."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, value: "Value | None", owner: type) -> "Node | None":
        reference = getattr(value, self._name, None)
        return reference() if reference else None

    def __set__(self, value: "Value", node: "Node | None") -> None:
        setattr(value, self._name, node and weakref.ref(node))


@dataclass(eq=False, repr=False)
class Value:
    """One version of a blob. An in-place layer makes a new version, so a value is never overwritten.

    Thanks to splits it has one consumer at most, and none if it has a loss weight.
    """

    name: str
    producer: _WeakLink = _WeakLink()
    consumer: _WeakLink = _WeakLink()
    loss_weight: float = 0
    needs_diff: bool = False  # whether its consumer's backward pass writes its diff

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


Shapes: TypeAlias = dict[Value, Shape]


@dataclass(eq=False)
class Node:
    index: int
    layer: Layer
    bottoms: list[Value]
    tops: list[Value]
    backward: bool = False  # whether the layer runs backward

    @property
    def is_input(self) -> bool:
        return self.layer.type == "Input"

    @property
    def propagate_down(self) -> list[bool]:
        return [value.needs_diff for value in self.bottoms]


@dataclass
class Graph:
    nodes: list[Node]
    shapes: Shapes  # as the definition gives them
    inputs: list[str]
    outputs: list[str]

    @property
    def layers(self) -> list[Layer]:
        return [node.layer for node in self.nodes]

    @property
    def params(self) -> list[Blob]:
        return [blob for node in self.nodes for blob in node.layer.blobs]


def infer_shapes(nodes: Iterable[Node], shapes: Shapes) -> Shapes:
    """Add the nodes' tops to `shapes`, which must already have the shapes of their inputs."""
    for node in nodes:
        with located(str(node.layer)):
            tops = node.layer.reshape([shapes[value] for value in node.bottoms])
            for index, value in enumerate(node.tops):
                with located(f"top '{value.name}'"):
                    shapes[value] = checked_shape(tops[index])
            for bottom, top in zip(node.bottoms, node.tops, strict=False):
                if bottom.name == top.name:
                    change = f"whose shape it changes from {shape_text(shapes[bottom])} to {shape_text(shapes[top])}"
                    require(shapes[bottom] == shapes[top], f"it cannot work in place on '{top.name}', {change}")
    return shapes

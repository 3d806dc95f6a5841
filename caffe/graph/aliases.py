"""Which of a net's blobs share their memory, as the tops of Split, Flatten and Reshape do in Caffe."""

from collections.abc import Iterator, Mapping

from caffe.graph import Graph, Node, Value
from caffe_core import Blob
from caffe_core.blob import Part
from caffe_layers.shape.aliasing import Sharing

AliasGroups = dict[Blob, list[Blob]]


def shares(node: Node, part: Part) -> bool:
    """Whether Caffe puts this part of the layer's tops on its bottom's memory."""
    return isinstance(node.layer, Sharing) and part in node.layer.shared_parts


def is_alias(top: Value, part: Part, blobs: Mapping[str, Blob]) -> bool:
    """Whether the top has the memory of its layer's bottom, so that the layer has nothing to write."""
    node = top.producer
    if not (node and shares(node, part)):
        return False
    return blobs[top.name].memory[part] is blobs[node.bottoms[0].name].memory[part]


def alias_groups(graph: Graph, part: Part, blobs: Mapping[str, Blob]) -> AliasGroups:
    """For each blob, all the blobs that share its data or its diff, in the net's order."""
    groups = {blob: [blob] for blob in blobs.values()}
    for node, top in _shared_tops(graph, part):
        if (blob := blobs[top.name]) not in (group := groups[blobs[node.bottoms[0].name]]):
            group.append(blob)
            groups[blob] = group
    return groups


def _shared_tops(graph: Graph, part: Part) -> Iterator[tuple[Node, Value]]:
    """The tops that share this part with their layer's bottom in Caffe, and can safely do so here."""
    last = {value.name: value for node in graph.nodes for value in node.tops}
    first = {value.name: value for node in reversed(graph.nodes) for value in node.tops}
    for node in graph.nodes:
        for top in node.tops if shares(node, part) else ():
            bottom = node.bottoms[0]
            if part == "data":  # Unlike in Caffe, a later in-place layer on either blob must not change the other.
                is_safe = first[top.name] is last[top.name] and last[bottom.name] is bottom
            else:  # A loss's diff must keep its weight, and no gradient may reach a bottom that is to get none.
                is_safe = first[top.name] is top and bottom.needs_diff and not top.loss_weight
            if is_safe:
                yield node, top

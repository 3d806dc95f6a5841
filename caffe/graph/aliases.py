"""Which of a net's blobs lie on the same memory, as the tops of Split, Flatten and Reshape do in Caffe."""

from collections.abc import Iterable, Iterator, Mapping

from caffe.graph import Graph, Node, Value
from caffe_core import Blob
from caffe_core.blob import Part
from caffe_layers.shape.aliasing import Sharing


def shares(node: Node, part: Part) -> bool:
    """Whether Caffe puts this part of the layer's tops on its bottom's memory."""
    return isinstance(node.layer, Sharing) and part in node.layer.shared_parts


def is_alias(top: Value, part: Part, blobs: Mapping[str, Blob]) -> bool:
    """Whether the top lies on its layer's bottom, so that the layer has nothing to write."""
    node = top.producer
    if not (node and shares(node, part)):
        return False
    return blobs[top.name].memory[part] is blobs[node.bottoms[0].name].memory[part]


def alias_groups(graph: Graph, part: Part, blobs: Mapping[str, Blob]) -> dict[Blob, list[Blob]]:
    """For each blob, all that share this part with it, in the net's order."""
    groups = {blob: [blob] for blob in blobs.values()}
    for node, top in _shareable_data(graph) if part == "data" else _shareable_diffs(graph):
        if (blob := blobs[top.name]) not in (group := groups[blobs[node.bottoms[0].name]]):
            group.append(blob)
            groups[blob] = group
    return groups


def _shareable_data(graph: Graph) -> Iterable[tuple[Node, Value]]:
    """Unlike in Caffe, a later in-place layer must not change the blob on the other side."""
    last = {value.name: value for node in graph.nodes for value in node.tops}
    first = {value.name: value for node in reversed(graph.nodes) for value in node.tops}
    return (
        (node, top)
        for node, top in _shared_tops(graph, "data")
        if first[top.name] is last[top.name] and last[node.bottoms[0].name] is node.bottoms[0]
    )


def _shareable_diffs(graph: Graph) -> Iterable[tuple[Node, Value]]:
    """A loss's diff must keep its weight, and no gradient may reach a bottom that is to get none."""
    first = {value.name: value for node in reversed(graph.nodes) for value in node.tops}
    return (
        (node, top)
        for node, top in _shared_tops(graph, "diff")
        if first[top.name] is top and node.bottoms[0].needs_diff and not top.loss_weight
    )


def _shared_tops(graph: Graph, part: Part) -> Iterator[tuple[Node, Value]]:
    return ((node, top) for node in graph.nodes if shares(node, part) for top in node.tops)

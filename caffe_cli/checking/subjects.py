"""The layers that `test-layer` checks: those of a model, or the built-in cases of every type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_encoding

from caffe import Gradients
from caffe.graph import Graph, Node, Value
from caffe_cli.nets.lone_layer import describe_layer, select_nodes
from caffe_cli.nets.model import Model
from caffe_core import Array, Shape
from caffe_layers import LAYER_TYPES
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import LayerParameter, Phase


@dataclass(frozen=True)
class Subject:
    """A layer under test. `needs_diff` and `takes_probabilities` are for Python layers, which cannot declare them."""

    source: str  # the file's name, for error messages
    spec: LayerParameter
    bottoms: Sequence[Shape]
    needs_diff: frozenset[int] = frozenset()  # the bottoms whose gradients the net uses
    takes_probabilities: bool = False
    values: Sequence[Array] | None = None  # those of its bottoms in the net, or None for random ones
    params: Sequence[Array] = ()  # given together with `values`

    def key(self) -> object:
        """A value that is equal for subjects that differ only in the names of the layer and of its blobs."""
        spec = LayerParameter()
        spec.CopyFrom(self.spec)
        if spec.bottom:  # A data layer's top names matter, since HDF5Data reads the datasets of those names.
            spec.name, spec.bottom[:], spec.top[:] = "", [], [""] * len(spec.top)
        definition = spec.SerializePartialToString(deterministic=True)
        return definition, tuple(self.bottoms), self.needs_diff, self.takes_probabilities


def chosen_nodes(model: Model, patterns: tuple[str, ...]) -> tuple[Graph, list[Node]]:
    graph = model.graph(Gradients(from_outputs=True))
    with located(model.source):
        nodes = select_nodes(graph, patterns)
        require(nodes, "it has no layers besides its inputs")
    return graph, nodes


def of_node(source: str, graph: Graph, node: Node) -> Subject:
    spec, shapes = node.layer.spec, [graph.shapes[value] for value in node.bottoms]
    if spec.type != "Python":
        return Subject(source, spec, shapes)
    needs_diff = frozenset(index for index, needed in enumerate(node.propagate_down) if needed)
    return Subject(source, spec, shapes, needs_diff, any(map(_holds_probabilities, node.bottoms[:1])))


def _holds_probabilities(value: Value) -> bool:
    while value.producer and value.producer.layer.type in ("Split", "Reshape", "Flatten"):
        value = value.producer.bottoms[0]
    return value.producer is not None and value.producer.layer.type in ("Sigmoid", "Softmax")


def built_in(folder: Path) -> list[Subject]:
    return [subject for type_name in sorted(LAYER_TYPES) for subject in cases_of(type_name, folder)]


def cases_of(type_name: str, folder: Path) -> Iterator[Subject]:
    """The files that the cases need go into `folder`."""
    for number, case in enumerate(LAYER_TYPES[type_name].cases, 1):
        own = folder / f"{type_name}{number}"
        own.mkdir()
        if case.files:
            case.files(own)
        path = text_encoding.CEscape(own.as_posix().encode(), as_utf8=False)
        spec = describe_layer(type_name, case.param.replace("FOLDER", path), len(case.bottoms), case.tops)
        spec.name, spec.phase = f"{type_name} {number}", Phase.Value(case.phase)
        yield Subject("the built-in cases", spec, case.bottoms)
